# Wakes the Application shop on weekday mornings, checks it, and lets it sleep again. To try it now:
#   dormouse flow send morning --signal clock
apiVersion: v1
kind: ServiceAccount
metadata:
  name: morning
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: morning
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dormouse-waker}
subjects: [{kind: ServiceAccount, name: morning}]
---
apiVersion: dormouse.dev/v1alpha1
kind: Flow
metadata:
  name: morning
spec:
  serviceAccountName: morning
  nodes:
    - {name: clock, component: cron, settings: {schedule: "30 7 * * 1-5", timeZone: Europe/Berlin}}
    - {name: wake, component: wake}
    - {name: check, component: http_client}
    - {name: sleep, component: sleep}
    - {name: result, component: display}
  edges:
    - {from: clock:out, to: wake:request, configuration: {name: shop}}
    - from: wake:result
      to: check:request
      configuration: {url: "http://shop:8080/"}
      retryPolicy: {maxAttempts: 5}
    - {from: check:response, to: sleep:request, configuration: {name: shop, context: "{{$.response.status}}"}}
    - {from: sleep:result, to: result:in, configuration: {text: "shop answered {{$.context}}, and is {{$.state}}"}}
    - {from: check:error, to: result:in, configuration: {text: "shop is broken: {{$.error}}"}}
