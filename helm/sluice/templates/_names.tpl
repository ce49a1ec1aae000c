{{/* At most 38 characters, which leaves room for "-prefetch-", a pool's name and a hash. */}}
{{- define "sluice.name" -}}
{{- $name := .Release.Name -}}
{{- if not (contains "sluice" $name) }}{{ $name = print $name "-sluice" }}{{ end -}}
{{- $name = .Values.fullnameOverride | default $name -}}
{{- if not (regexMatch "^[a-z][-a-z0-9]*$" $name) -}}
{{- fail (printf "%q cannot name a Service, which starts with a letter and has no dot. Set fullnameOverride." $name) -}}
{{- end -}}
{{- if gt (len $name) 38 }}{{ $name = print (trunc 31 $name) "-" (sha256sum $name | trunc 6) }}{{ end -}}
{{- $name -}}
{{- end }}

{{- define "sluice.job" -}}
{{- .Values.monitoring.job | default (print .Release.Namespace "/" (include "sluice.name" .)) -}}
{{- end }}

{{- define "sluice.tlsName" -}}
{{- .Values.tls.serverName | default (print (include "sluice.name" .) "." .Release.Namespace ".svc") -}}
{{- end }}

{{/* Takes root and, to narrow it, component and pool. */}}
{{- define "sluice.selector" -}}
app.kubernetes.io/name: sluice
app.kubernetes.io/instance: {{ quote .root.Release.Name }}
{{- with .component }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- with .pool }}
sluice/pool: {{ quote .name }}
{{- end }}
{{- end }}

{{/* Takes the same, and name, labels and annotations. */}}
{{- define "sluice.metadata" -}}
metadata:
  name: {{ quote .name }}
  namespace: {{ quote .root.Release.Namespace }}
  labels:
    {{- $own := include "sluice.selector" . | fromYaml }}
    {{- $_ := set $own "app.kubernetes.io/version" .root.Chart.AppVersion }}
    {{- $_ = set $own "app.kubernetes.io/managed-by" .root.Release.Service }}
    {{- $_ = set $own "helm.sh/chart" (print "sluice-" .root.Chart.Version | replace "+" "_") }}
    {{- merge $own (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Takes root and kind: router, cpu or cuda. */}}
{{- define "sluice.image" -}}
{{- $image := .root.Values.image -}}
{{- $path := list (trimSuffix "/" $image.registry) (get $image .kind) | compact | join "/" -}}
{{- print $path ":" ($image.tag | default .root.Chart.AppVersion) -}}
{{- end }}
