{{- /* As templates, unlike in crds/, an upgrade updates them. Their resource policy keeps them at an uninstall. */}}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
---
{{ $.Files.Get $path }}
{{- end }}
