apiVersion: dormouse.dev/v1alpha1
kind: Application
metadata:
  name: catalog
spec:
  # The times are short, to show both depths within a minute or two.
  sleep:
    dozeAfter: 3s
    after: 40s
  deploymentConfig:
    service:
      ports:
        - {name: http, port: 8080}
    deployment:
      template:
        spec:
          containers:
            - name: catalog
              # dormouse demo doze builds this image from Catalog.java.
              image: dormouse.invalid/catalog:1
              resources:
                requests: {cpu: 500m, memory: 768Mi}
                limits: {memory: 2Gi}
              readinessProbe:
                httpGet: {path: /healthz, port: 8080}
                periodSeconds: 2
