{{- if and .Values.environments.share.domain (not .Values.environments.share.from) }}
{{- fail "environments.share.domain needs environments.share.from, or the gateway would refuse your proxy; add such as: --set 'environments.share.from[0].namespace=traefik'" }}
{{- end }}
{{- with .Values.environments.share }}
{{- $signIn := or (get .annotations "nginx.ingress.kubernetes.io/auth-url") (get .annotations "nginx.ingress.kubernetes.io/auth-secret") (has (get .annotations "alb.ingress.kubernetes.io/auth-type") (list "oidc" "cognito")) }}
{{- if and .domain (not .access) (or (not $signIn) .httpRoute.parentRefs) }}
{{- fail "environments.share.domain would open every shared member to all who reach your proxy; add its sign-in settings, and then --set environments.share.access=restricted, or choose that with --set environments.share.access=public" }}
{{- end }}
{{- end }}
{{- $mayUseAccount := "authorizer.group('').resource('serviceaccounts').namespace(request.namespace).name(object.spec.serviceAccountName).check('impersonate').allowed()" -}}
# A template and an Environment each decide what one account does, so both authors must be allowed to act as it. The controller
# checks that the two name the same. These hold while the family is off too, as what is written then takes effect later.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-environment-templates
spec:
  {{- include "dormouse.specPolicy" "environmenttemplates" | nindent 2 }}
  validations:
    - expression: {{ $mayUseAccount }}
      messageExpression: "'you may not write a template for the service account ' + object.spec.serviceAccountName + '; ask for the verb impersonate on it'"
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-environment-templates" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-environments
spec:
  {{- include "dormouse.specPolicy" "environments" | nindent 2 }}
  variables:
    - name: after
      expression: dyn(object.spec)
    - name: before
      expression: "oldObject == null ? dyn({}) : dyn(oldObject.spec)"
    # These change no member.
    - name: open
      expression: "['suspend', 'ttl', 'extendedUntil', 'owner']"
  validations:
    - expression: >-
        variables.after.all(k, k in variables.open || (k in variables.before && variables.before[k] == variables.after[k])) &&
        variables.before.all(k, k in variables.open || k in variables.after) || {{ $mayUseAccount }}
      messageExpression: "'you may not have an environment act as the service account ' + object.spec.serviceAccountName + '; ask for the verb impersonate on it'"
      reason: Forbidden
    - expression: >-
        variables.after.?owner.orValue('') in ['', request.userInfo.username, string(variables.before.?owner.orValue(''))] ||
        authorizer.group('dormouse.dev').resource('environments').check('manage-status').allowed()
      messageExpression: "'spec.owner must be your own user name, ' + request.userInfo.username + ', or be left out'"
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-environments" }}
