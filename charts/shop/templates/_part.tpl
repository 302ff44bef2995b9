{{/* Takes a list: the root, a part's name, its port or 0, and its further arguments. Gives its selector and its pods' template. */}}
{{- define "shop.pods" -}}
{{- $root := index . 0 }}{{ $name := index . 1 }}{{ $port := index . 2 -}}
selector:
  matchLabels: {app: {{ $name }}}
template:
  metadata:
    labels: {app: {{ $name }}}
  spec:
    containers:
      - name: {{ $name }}
        image: {{ quote $root.Values.image }}
        args: {{ concat (list "shop" $name) (ternary (list) (list (print "--listen=:" $port)) (eq $port 0)) (slice . 3) | toJson }}
        resources:
          requests: {cpu: 10m, memory: 32Mi}
        {{- if $port }}
        ports:
          - containerPort: {{ $port }}
        readinessProbe:
          httpGet: {path: /healthz, port: {{ $port }}}
          periodSeconds: 1
        {{- end }}
{{- end }}
