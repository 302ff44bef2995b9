# A signed webhook makes an Application for each pull request, and deletes it again.
# The request is answered once it is stored, and the rest survives a crash.
#
# It needs a signing key of your own:
#   kubectl create secret generic webhook --from-literal=key="$(openssl rand -hex 32)"
apiVersion: v1
kind: ServiceAccount
metadata:
  name: previews
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: previews
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: dormouse-edit}
subjects: [{kind: ServiceAccount, name: previews}]
---
apiVersion: dormouse.dev/v1alpha1
kind: Flow
metadata:
  name: previews
spec:
  durable: true
  serviceAccountName: previews
  secrets: [webhook]
  nodes:
    - name: hook
      component: http_server
      settings:
        routes: [{name: github, method: POST, path: /github}]
    - {name: verify, component: hmac_verify, settings: {scheme: github}}
    - {name: gate, component: router, settings: {routes: [form, signed]}}
    - {name: parse, component: json_decode}
    - {name: action, component: router, settings: {routes: [open, close]}}
    - {name: create, component: kube_apply}
    - {name: ready, component: kube_wait}
    - {name: delete, component: kube_delete}
    - {name: latest, component: display}
  edges:
    - from: hook:request_github
      to: verify:request
      configuration:
        context: "{{$.body}}"
        payload: "{{$.body}}"
        signature: "{{$.headers[?(@.key == 'X-Hub-Signature-256')].value}}"
        secret: "[[secret:webhook/key]]"
    - from: verify:response
      to: gate:input
      configuration:
        context: "{{$.context}}"
        conditions:
          - {route: form, condition: "{{$.valid && $.context =~ '^payload='}}"}
          - {route: signed, condition: "{{$.valid}}"}
    - {from: gate:out_form, to: hook:response, configuration: {statusCode: 415, body: "Set the webhook's content type to application/json"}}
    - {from: gate:default, to: hook:response, configuration: {statusCode: 401}}
    - {from: gate:out_signed, to: hook:response, configuration: {statusCode: 202}}
    - {from: gate:out_signed, to: parse:request, configuration: {encoded: "{{$}}"}}
    - from: parse:response
      to: action:input
      configuration:
        context: {name: "pr-{{$.decoded.number}}"}
        conditions:
          - {route: open, condition: "{{$.decoded.action =~ '^(re)?opened$'}}"}
          - {route: close, condition: "{{$.decoded.action == 'closed'}}"}
    - from: action:out_open
      to: create:request
      configuration:
        object:
          apiVersion: dormouse.dev/v1alpha1
          kind: Application
          metadata: {name: "{{$.name}}"}
          spec: {image: "nginx:1.29", port: 80, sleep: {after: 15m}}
    - {from: create:result, to: ready:request, configuration: {kind: Application, name: "{{$.object.metadata.name}}"}}
    - {from: ready:result, to: latest:in, configuration: {text: "{{$.object.metadata.name}} is ready"}}
    - {from: action:out_close, to: delete:request, configuration: {kind: Application, name: "{{$.name}}"}}
