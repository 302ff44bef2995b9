# Awake through the working day, and otherwise only when visited. An ingress controller may wake
# it, and a browser gets a 503 if that fails. Monitoring is served, but never wakes it or keeps it awake.
apiVersion: dormouse.dev/v1alpha1
kind: Application
metadata:
  name: shop
spec:
  image: dormouse.invalid/hello:1
  port: 8080
  service:
    ports:
      - {name: http, port: 80}
  sleep:
    after: 15m
    awakeDuring:
      - days: [Mon, Tue, Wed, Thu, Fri]
        start: "08:00"
        end: "18:00"
        timeZone: Europe/Berlin
    allowFrom:
      - namespace: traefik
      - namespace: monitoring
        passive: true
