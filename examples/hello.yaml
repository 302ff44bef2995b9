apiVersion: dormouse.dev/v1alpha1
kind: Application
metadata:
  name: hello
spec:
  # The local cluster has this image built in. Elsewhere, use your own.
  image: dormouse.invalid/hello:1
  port: 8080
  sleep:
    after: 5s
