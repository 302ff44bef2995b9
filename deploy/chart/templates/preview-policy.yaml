{{- $controller := printf "system:serviceaccount:%s:dormouse-controller" .Release.Namespace }}
{{- $inPreviews := "{matchExpressions: [{key: dormouse.dev/preview, operator: Exists}]}" -}}
# These hold while the family is off too, as what is written then takes effect later.
#
# Either of two labels lets the controller delete a namespace. So they can be set only as it is created, and only by someone who
# may delete it. The controller trusts neither on a namespace that is older than this policy's binding.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-preview-namespaces
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [namespaces, namespaces/status, namespaces/finalize]
        operations: [CREATE, UPDATE]
  variables:
    - name: after
      expression: object.metadata.?labels.orValue({})
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"
    - name: changed
      expression: "['dormouse.dev/preview', 'dormouse.dev/ttl'].filter(k, variables.after[?k] != variables.before[?k])"
  validations:
    - expression: oldObject == null || variables.changed.all(k, k in variables.before)
      messageExpression: >-
        'the label ' + variables.changed[0] + ' has a namespace deleted, so it can be set only as that is created; create the namespace with it'
      reason: Forbidden
    - expression: >-
        variables.changed.size() == 0 ||
        authorizer.group('').resource('namespaces').namespace(object.metadata.name).name(object.metadata.name).check('delete').allowed()
      messageExpression: "'the label ' + variables.changed[0] + ' has a namespace deleted; to set or change it, ask for the verb delete on this namespace'"
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-preview-namespaces" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-previews
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [dormouse.dev]
        apiVersions: ["*"]
        resources: [previews]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: not-dormouse
      expression: "!(request.userInfo.username in ['{{ $controller }}', 'system:serviceaccount:{{ .Release.Namespace }}:dormouse-finalizers'])"
  variables:
    - name: preview
      expression: "object == null ? oldObject : object"
    - name: class
      expression: variables.preview.spec.?className.orValue('')
    - name: owner
      expression: variables.preview.spec.?owner.orValue('')
    - name: isOwner
      expression: variables.owner == request.userInfo.username
    - name: mayDeleteNamespace
      expression: >-
        authorizer.group('').resource('namespaces').namespace(variables.preview.metadata.name).name(variables.preview.metadata.name)
        .check('delete').allowed()
    - name: newSeeds
      expression: >-
        object == null ? [] : object.spec.?seeds.orValue([]).filter(s, oldObject == null || !(s in oldObject.spec.?seeds.orValue([])))
        .map(s, s.namespace)
  validations:
    {{- if not (include "dormouse.previews" .) }}
    - expression: request.operation != 'CREATE'
      {{- if .Values.families.previews }}
      message: previews need the family applications, and do not work with watchNamespaces; an administrator can change those values of the chart
      {{- else }}
      message: "the family previews is switched off; an administrator can run: dormouse install --set families.previews=true"
      {{- end }}
      reason: Forbidden
    {{- end }}
    - expression: >-
        request.operation != 'CREATE' || variables.class != '' ||
        ['create', 'delete'].all(verb, authorizer.group('').resource('namespaces').check(verb).allowed())
      message: you may not create and delete namespaces, so your preview needs a PreviewClass; ask an administrator for one
      reason: Forbidden
    - expression: >-
        request.operation != 'CREATE' || variables.class == '' ||
        authorizer.group('dormouse.dev').resource('previewclasses').name(variables.class).check('use').allowed()
      messageExpression: "'you may not use the class ' + variables.class + '; ask an administrator to add you to its subjects'"
      reason: Forbidden
    # The owner becomes the namespace's administrator.
    - expression: >-
        request.operation != 'CREATE' || variables.isOwner ||
        authorizer.group('dormouse.dev').resource('previews').check('manage-status').allowed()
      messageExpression: "'spec.owner must be your own user name, ' + request.userInfo.username"
      reason: Forbidden
    - expression: request.operation == 'CREATE' || variables.isOwner && variables.class != '' || variables.mayDeleteNamespace
      messageExpression: >-
        'the preview ' + variables.preview.metadata.name + ' is not yours; choose another name, or ask for the verb delete on its namespace'
      reason: Forbidden
    # Without the finalizer, the namespace would outlive its Preview, and would not count against the class's limit.
    - expression: >-
        request.operation != 'UPDATE' || oldObject.metadata.?finalizers.orValue([]).all(f, f in object.metadata.?finalizers.orValue([])) ||
        authorizer.group('').resource('namespaces').check('delete').allowed()
      message: only an administrator may remove a preview's finalizer
      reason: Forbidden
    # Each check is costly, so only so many fit into one expression.
    - expression: >-
        variables.class != '' || variables.newSeeds.size() == 0 || authorizer.group('').resource('pods').check('create').allowed() ||
        variables.newSeeds.all(n, n == variables.newSeeds[0]) &&
        authorizer.group('').resource('pods').namespace(variables.newSeeds[0]).check('create').allowed()
      message: you may not copy a claim that you cannot mount; ask for the verb create on pods in its namespace, or for a class that offers it
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-previews" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-preview-provided
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector: {{ $inPreviews }}
    objectSelector:
      matchExpressions: [{key: dormouse.dev/provided, operator: Exists}]
    resourceRules:
      - apiGroups: ["", networking.k8s.io, rbac.authorization.k8s.io]
        apiVersions: [v1]
        resources: [configmaps, limitranges, networkpolicies, resourcequotas, rolebindings, secrets]
        operations: [UPDATE, DELETE]
  validations:
    - expression: >-
        request.userInfo.username == '{{ $controller }}' || has(namespaceObject.metadata.deletionTimestamp) ||
        authorizer.group('').resource('namespaces').check('delete').allowed()
      message: this comes from the preview's class, so only an administrator can change it; give your own object another name
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-preview-provided" }}
{{- if include "dormouse.previews" . }}
---
# A second line of defence, since a role cannot name these by a label.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dormouse-preview-controller
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [namespaces]
        operations: [CREATE, UPDATE, DELETE]
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: [v1]
        resources: [clusterroles, clusterrolebindings]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: the-controller
      expression: request.userInfo.username == '{{ $controller }}'
  variables:
    - name: target
      expression: "dyn(oldObject == null ? object : oldObject)"
  validations:
    - expression: >-
        request.resource.resource != 'namespaces' ||
        ['dormouse.dev/preview', 'dormouse.dev/ttl'].exists(k, k in variables.target.metadata.?labels.orValue({}))
      message: the controller may change only the namespaces of previews
      reason: Forbidden
    - expression: >-
        request.resource.resource == 'namespaces' || variables.target.metadata.name.startsWith('dormouse-previews:') &&
        variables.target.?roleRef.name.orValue(variables.target.metadata.name) == variables.target.metadata.name
      message: the controller may write only the roles of PreviewClasses
      reason: Forbidden
---
{{ include "dormouse.enforce" "dormouse-preview-controller" }}
{{- end }}
