{{- /*
helm upgrade forgets the earlier values as soon as it is given a new one, such as an image. That would switch off families
and namespaces without a word, and what sleeps there would never wake. So this compares the new values with the running
controller's flags. It makes no object, and finds nothing where the chart is only rendered, as by Argo CD.
*/}}
{{- $running := lookup "apps/v1" "Deployment" .Release.Namespace "dormouse-controller" }}
{{- if $running }}
{{- $flags := (first $running.spec.template.spec.containers).args }}
{{- $kinds := dict "applications" (list "Application" "SleepGroup") "android" (list "RedroidInstance" "RedroidTask") "devenvs" (list "Devenv")
  "machines" (list "Instance" "Disk" "Snapshot") "flows" (list "Flow") "environments" (list "Environment") "previews" (list "Preview") }}
{{- $watchedBefore := list }}
{{- range $flags }}
{{- if hasPrefix "--watch-namespaces=" . }}{{ $watchedBefore = trimPrefix "--watch-namespaces=" . | splitList "," }}{{ end }}
{{- end }}
{{- $watched := .Values.watchNamespaces }}
{{- $rewatches := and $watched (ne (join "," $watched) (join "," $watchedBefore)) }}
{{- $keep := "to keep your earlier values, pass --reset-then-reuse-values to helm upgrade; to go on, delete those objects first" }}

{{- range $family, $names := $kinds }}
{{- $wasOn := or (has (printf "--%s=true" $family) $flags) (has (printf "--%s" $family) $flags) }}
{{- $goesOff := not (ternary (include "dormouse.previews" $) (get $.Values.families $family) (eq $family "previews")) }}
{{- if and $wasOn (or $goesOff $rewatches) }}
{{- range $kind := $names }}
{{- if $.Capabilities.APIVersions.Has (print "dormouse.dev/v1alpha1/" $kind) }}
{{- range (lookup "dormouse.dev/v1alpha1" $kind "" "").items }}
{{- $namespace := .metadata.namespace | default .metadata.name }}
{{- $object := printf "%s %s/%s" $kind $namespace .metadata.name }}
{{- $isOwn := eq $namespace $.Release.Namespace }}
{{- if and (or $isOwn (not $watchedBefore) (has $namespace $watchedBefore)) (not (has $namespace $.Values.abandon)) (not (has $family $.Values.abandon)) }}
{{- if $goesOff }}
{{- fail (printf "this would switch off the family %s, which still has objects, such as the %s; %s, or add %s to the value abandon" $family $object $keep $family) }}
{{- else if not (or $isOwn (has $namespace $watched)) }}
{{- fail (printf "this would stop watching the namespace %s, which still has objects, such as the %s; %s, or add %s to the value abandon" $namespace $object $keep $namespace) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
