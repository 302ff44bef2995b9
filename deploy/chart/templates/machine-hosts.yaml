{{- if .Values.families.machines }}
{{- $machines := .Values.machines }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: dormouse-agent
# The policy dormouse-agents keeps each to its own host.
rules:
  - apiGroups: [dormouse.dev]
    resources: [fleets]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [dormouse.dev]
    resources: [instances, disks, snapshots]
    verbs: [get, list, watch]
  - apiGroups: [dormouse.dev]
    resources: [fleets/status, instances/status, disks/status, snapshots/status]
    verbs: [get, patch]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
{{- if $machines.image }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: dormouse-agent
  namespace: {{ .Release.Namespace }}
---
{{ include "dormouse.binding" (list . "dormouse-agent" "ClusterRole") }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dormouse-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "dormouse.labels" "agent" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "dormouse.labels" "agent" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "dormouse.labels" "agent" | nindent 8 }}
    spec:
      serviceAccountName: dormouse-agent
      hostNetwork: true
      {{- include "dormouse.placement" (list . $machines) | nindent 6 }}
      # Root, with no capabilities, owns the runtime's socket.
      securityContext: {runAsUser: 0, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: agent
          args: {{ concat (list "agent" "--fleet=$(NODE)" "--address=$(ADDRESS)" "--on-node") $machines.agentArgs | toJson }}
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          volumeMounts:
            - {name: socket, mountPath: /run/dormouse-runtime}
          {{- include "dormouse.container" (list . $machines) | nindent 10 }}
      volumes:
        - {name: socket, hostPath: {path: /run/dormouse-runtime, type: DirectoryOrCreate}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dormouse-runtime
  namespace: {{ .Release.Namespace }}
  labels: {{- include "dormouse.labels" "runtime" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "dormouse.labels" "runtime" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "dormouse.labels" "runtime" | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # Guests and their networks outlive this pod, so they are made among the host's processes, cgroups and mounts.
      hostNetwork: true
      hostPID: true
      # When its node shuts down, the runtime saves its guests first.
      terminationGracePeriodSeconds: 300
      {{- include "dormouse.placement" (list . $machines) | nindent 6 }}
      containers:
        - name: runtime
          image: {{ quote $machines.image }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          args: {{ concat (list "runtime" "--cgroup-root=/host/cgroup") $machines.runtimeArgs | toJson }}
          resources: {{ toJson $machines.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext: {privileged: true, runAsUser: 0}
          volumeMounts:
            - {name: socket, mountPath: /run/dormouse-runtime}
            - {name: machines, mountPath: /var/lib/dormouse, mountPropagation: Bidirectional}
            - {name: cgroups, mountPath: /host/cgroup}
      volumes:
        - {name: socket, hostPath: {path: /run/dormouse-runtime, type: DirectoryOrCreate}}
        - {name: machines, hostPath: {path: {{ quote $machines.dir }}, type: DirectoryOrCreate}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup}}
{{- end }}
{{- end }}
