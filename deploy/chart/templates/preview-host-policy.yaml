{{- $share := .Values.environments.share }}
{{- $kind := ternary "HTTPRoute" "Ingress" (not (empty $share.httpRoute.parentRefs)) }}
{{- $inPreviews := "{matchExpressions: [{key: dormouse.dev/preview, operator: Exists}]}" -}}
# dormouse preview up rewrites a chart's routes to pass these. They keep a preview's owner from taking others' traffic by hand.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-preview-hosts
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {{ $inPreviews }}
    resourceRules:
      - apiGroups: [networking.k8s.io]
        apiVersions: ["*"]
        resources: [ingresses]
        operations: [CREATE, UPDATE]
      - apiGroups: [gateway.networking.k8s.io]
        apiVersions: ["*"]
        resources: [httproutes, grpcroutes, tlsroutes, tcproutes, udproutes, gateways, listenersets]
        operations: [CREATE, UPDATE]
      - apiGroups: [traefik.io, traefik.containo.us, networking.istio.io, projectcontour.io, route.openshift.io, getambassador.io, k8s.nginx.org]
        apiVersions: ["*"]
        resources: [ingressroutes, ingressroutetcps, ingressrouteudps, virtualservices, gateways, httpproxies, routes, mappings, virtualservers]
        operations: [CREATE, UPDATE]
  matchConditions:
    # What is being deleted must be able to lose its finalizers.
    - name: not-ending
      expression: "!has(object.metadata.deletionTimestamp)"
    # OpenShift makes a Route of each Ingress.
    - name: not-from-an-ingress
      expression: "!request.userInfo.username.startsWith('system:serviceaccount:openshift-')"
  variables:
    - name: domain
      expression: {{ toJson $share.domain | quote }}
    - name: isShareable
      expression: variables.domain != '' && request.kind.kind == '{{ $kind }}'
    - name: spec
      expression: dyn(object).?spec.orValue({})
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: hosts
      {{- if eq $kind "Ingress" }}
      expression: variables.spec.?rules.orValue([]).map(rule, rule.?host.orValue(''))
      {{- else }}
      expression: variables.spec.?hostnames.orValue([])
      {{- end }}
    - name: tlsHosts
      expression: variables.spec.?tls.orValue([]).map(entry, entry.?hosts.orValue([]))
    - name: own
      expression: "'^' + request.namespace + '--[a-z0-9][-a-z0-9]*[.]' + variables.domain.replace('.', '[.]') + '$'"
    - name: required
      expression: {{ printf "dyn(%s)" (toJson $share.annotations) | quote }}
  validations:
    - expression: variables.isShareable
      {{- if $share.domain }}
      message: in this cluster, only an {{ $kind }} can give a preview a host name; use one, or the flag --expose
      {{- else }}
      message: previews have no host names here; an administrator can set the chart's value environments.share.domain
      {{- end }}
      reason: Forbidden
    - expression: >-
        !variables.isShareable || variables.hosts.size() > 0 && !has(variables.spec.defaultBackend) &&
        variables.hosts.all(host, host.matches(variables.own)) &&
        variables.tlsHosts.all(hosts, hosts.all(host, host.matches(variables.own))) &&
        !variables.annotations.exists(key, key.endsWith('/server-alias') || key.endsWith('/server-alias-regex') || key.startsWith('external-dns.') && key.endsWith('hostname'))
      messageExpression: >-
        'each host of a preview must be ' + request.namespace + '--NAME.' + variables.domain + ', with no alias and no default backend'
      reason: Forbidden
    # They may ask for a sign-in.
    - expression: >-
        !variables.isShareable || variables.required.all(key, variables.annotations[?key].orValue('') == variables.required[key])
        {{- if and (eq $kind "Ingress") $share.ingress.className }} &&
        variables.spec.?ingressClassName.orValue('') == {{ toJson $share.ingress.className }} && !('kubernetes.io/ingress.class' in variables.annotations)
        {{- else if eq $kind "HTTPRoute" }} &&
        variables.spec.?parentRefs.orValue([]).all(parent, parent.name in [{{ range $share.httpRoute.parentRefs }}{{ toJson .name }}, {{ end }}'']) &&
        variables.spec.?rules.orValue([]).all(rule, rule.?filters.orValue([]).size() >= {{ len $share.httpRoute.filters }})
        {{- range $at, $filter := $share.httpRoute.filters }} &&
        variables.spec.?rules.orValue([]).all(rule, rule.filters[{{ $at }}].type == {{ toJson $filter.type }}
        {{- with $filter.extensionRef }} && rule.filters[{{ $at }}].extensionRef.name == {{ toJson .name }}{{ end }})
        {{- end }}
        {{- end }}
      message: a preview's route must have the class or Gateway, the annotations and the filters of the chart's values under environments.share
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-preview-hosts" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-preview-services
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {{ $inPreviews }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [services]
        operations: [CREATE, UPDATE]
  validations:
    - expression: >-
        object.spec.?externalIPs.orValue([]).size() == 0 && object.spec.?type.orValue('') != 'LoadBalancer' &&
        !object.metadata.?annotations.orValue({}).exists(key, key.startsWith('external-dns.') && key.endsWith('hostname'))
      message: a preview's Service can have no load balancer, external address or DNS name, which may be another's; use the flag --expose
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-preview-services" }}
