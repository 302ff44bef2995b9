# A cluster of your own. Apply this, and run: dormouse devenv shell mine
apiVersion: dormouse.dev/v1alpha1
kind: Devenv
metadata:
  name: mine
spec:
  workerReplicas: 1
  sleep:
    after: 30m
