# This flow uses the standard module and the module in main.go. Build main.go into an image, and set spec.image to it.
apiVersion: dormouse.dev/v1alpha1
kind: FlowModule
metadata:
  name: greeter
spec:
  image: registry.example.com/greeter:1
---
apiVersion: dormouse.dev/v1alpha1
kind: Flow
metadata:
  name: greet
spec:
  nodes:
    - name: web
      component: http_server
      settings:
        routes: [{name: hello, method: GET, path: "/hello/{name}"}]
    - name: greeter
      module: greeter
      component: greet
      settings: {greeting: Good morning}
  edges:
    - from: web:request_hello
      to: greeter:in
      configuration: {name: "{{$.pathParams.name}}"}
    - from: greeter:out
      to: web:response
      configuration: {body: "{{$.text}}"}
    - from: greeter:error
      to: web:response
      configuration: {statusCode: 422, body: "{{$.code}}: {{$.error}}"}
