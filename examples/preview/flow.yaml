# GitHub's pull_request webhook gives each pull request an Environment of template.yaml, tests it
# from its phone, reports its address as the commit's status, and deletes it when the request closes.
# Deliveries can come twice, late or out of order. So each only prompts the flow to ask GitHub how the pull request stands now.
#
# It needs a signing key of your own, and a token that may read pull requests and set commit statuses:
#   kubectl create secret generic github --from-literal=webhook="$(openssl rand -hex 32)" --from-literal=token=TOKEN
apiVersion: dormouse.dev/v1alpha1
kind: Flow
metadata:
  name: preview
spec:
  durable: true
  serviceAccountName: preview
  secrets: [github]
  nodes:
    # To let GitHub reach it, add: expose: {ingress: {host: hooks.example.com}}
    - name: hook
      component: http_server
      settings:
        routes: [{name: github, method: POST, path: /github}]
    - {name: verify, component: hmac_verify, settings: {scheme: github}}
    - {name: gate, component: router, settings: {routes: [form, signed]}}
    - {name: parse, component: json_decode}
    - {name: action, component: router, settings: {routes: [changed]}}
    - {name: ask, component: http_client}
    - {name: answer, component: json_decode}
    - {name: stands, component: router, settings: {routes: [closed, applied]}}
    - {name: create, component: kube_apply}
    - {name: ready, component: kube_wait}
    - {name: phone, component: router, settings: {routes: [superseded, present]}}
    - {name: test, component: kube_apply}
    - {name: tested, component: kube_wait}
    - {name: result, component: modify}
    - {name: report, component: http_client}
    - {name: latest, component: display}
    - {name: delete, component: kube_delete}
  edges:
    - from: hook:request_github
      to: verify:request
      configuration:
        context: "{{$.body}}"
        payload: "{{$.body}}"
        signature: "{{$.headers[?(@.key == 'X-Hub-Signature-256')].value}}"
        secret: "[[secret:github/webhook]]"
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
        context:
          name: "pr-{{$.decoded.number}}"
          repository: "{{$.decoded.repository.full_name}}"
          url: "https://api.github.com/repos/{{$.decoded.repository.full_name}}/pulls/{{$.decoded.number}}"
        conditions:
          # A fork's code is untrusted, and gets no environment.
          - route: changed
            condition: "{{default($.decoded.action, '') =~ '^(opened|reopened|synchronize|closed)$' && $.decoded.pull_request.head.repo.full_name == $.decoded.repository.full_name}}"
    - from: action:out_changed
      to: ask:request
      configuration: {context: "{{$}}", url: "{{$.url}}", bearerToken: "[[secret:github/token]]"}
    - {from: ask:response, to: answer:request, configuration: {context: "{{$.context}}", encoded: "{{$.response.body}}"}}
    - from: answer:response
      to: stands:input
      configuration:
        context:
          name: "{{$.context.name}}"
          repository: "{{$.context.repository}}"
          url: "{{$.context.url}}"
          commit: "{{$.decoded.head.sha}}"
        conditions:
          - {route: closed, condition: "{{$.decoded.state == 'closed'}}"}
          - {route: applied, condition: "{{$.decoded.head.sha == default($.context.commit, '')}}"}
    - {from: stands:out_closed, to: delete:request, configuration: {kind: Environment, name: "{{$.name}}"}}

    - from: stands:default
      to: create:request
      configuration:
        context: "{{$}}"
        object:
          apiVersion: dormouse.dev/v1alpha1
          kind: Environment
          metadata: {name: "{{$.name}}"}
          spec: {template: preview, serviceAccountName: preview, parameters: {commit: "{{$.commit}}"}}
    # Another run may have applied a later commit, or deleted it, just before this one wrote. So it asks once more.
    - from: create:result
      to: ask:request
      configuration: {context: "{{$.context}}", url: "{{$.context.url}}", bearerToken: "[[secret:github/token]]"}
    - {from: stands:out_applied, to: ready:request, configuration: {context: "{{$}}", kind: Environment, name: "{{$.name}}", timeoutSeconds: 900}}
    - {from: ready:error, to: result:in, configuration: {context: {pull: "{{$.context}}", state: error, text: It did not start}}}
    - from: ready:result
      to: phone:input
      configuration:
        context:
          pull: "{{$.context}}"
          uid: "{{$.object.metadata.uid}}"
          # With no domain for sharing, it has no address that a browser could open.
          url: "{{$.object.status.members[?(@.name == 'web.share')].ready == true ? $.object.status.address : null}}"
          web: "{{$.object.status.members[?(@.name == 'web')].address}}"
        conditions:
          # A later push has taken the environment over, so what runs there says nothing about this commit.
          - {route: superseded, condition: "{{$.object.spec.parameters.commit != $.context.commit}}"}
          - {route: present, condition: "{{$.object.status.members[?(@.name == 'phone')].ready == true}}"}
    - {from: phone:out_superseded, to: result:in, configuration: {context: {pull: "{{$.pull}}", state: error, text: A later push replaced it}}}
    - {from: phone:default, to: result:in, configuration: {context: {pull: "{{$.pull}}", url: "{{$.url}}", state: success, text: It is ready}}}

    - from: phone:out_present
      to: test:request
      configuration:
        context: "{{$}}"
        object:
          apiVersion: dormouse.dev/v1alpha1
          kind: RedroidTask
          metadata:
            name: "{{$.pull.name}}-{{substr($.pull.commit, 0, 7)}}"
            ownerReferences: [{apiVersion: dormouse.dev/v1alpha1, kind: Environment, name: "{{$.pull.name}}", uid: "{{$.uid}}"}]
          spec:
            instances: [{name: "{{$.pull.name}}-phone"}]
            integrations:
              # Put your own tests here. This one only reaches the phone and the front end.
              - name: test
                image: registry.example.com/adb-tools:1
                adbConnect: true
                env: [{name: WEB, value: "{{$.web}}"}]
                command: [sh, -c, 'adb shell pm path android && wget -q -O - "http://$WEB/"']
    - from: test:result
      to: tested:request
      configuration:
        context: "{{$.context}}"
        kind: RedroidTask
        name: "{{$.object.metadata.name}}"
        until: "$ == null || $.status.state == 'Completed' || $.status.state == 'Failed'"
        timeoutSeconds: 1800
    - from: tested:result
      to: result:in
      configuration:
        context:
          pull: "{{$.context.pull}}"
          url: "{{$.context.url}}"
          state: "{{$.object.status.state == 'Completed' ? 'success' : 'failure'}}"
          text: "The test on its phone: {{default($.object.status.state, 'Removed')}}"

    - from: result:out
      to: report:request
      configuration:
        context: "{{$}}"
        method: POST
        url: "https://api.github.com/repos/{{$.pull.repository}}/statuses/{{$.pull.commit}}"
        bearerToken: "[[secret:github/token]]"
        body: {context: preview, state: "{{$.state}}", description: "{{$.text}}", target_url: "{{$.url}}"}
    - {from: report:response, to: latest:in, configuration: {text: "{{$.context.pull.name}}: {{$.context.state}}, {{default($.context.url, 'with no public address')}}"}}
