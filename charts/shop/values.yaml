# The local cluster has this image built in. Every part is a toy web server in it, the database and the cache too.
image: dormouse.invalid/hello:1
host: shop.localhost
# How long the API and the worker try to reach the stores as they start, before they exit.
retry: 0s
web:
  replicas: 1
  # Change it to roll the pods.
  revision: "1"
report:
  schedule: "0 2 * * *"
