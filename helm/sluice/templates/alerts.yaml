{{- $alerts := .Values.monitoring.alerts }}
{{- if $alerts.enabled }}
{{- $job := print "job=" (include "sluice.job" . | quote) }}
{{- $group := (.Files.Get "files/alerts.yaml" | fromYaml).groups | first }}
{{- $overrides := $alerts.overrides | default dict }}
{{- $names := list }}
{{- $rules := list }}
{{- range $rule := $group.rules }}
  {{- $names = append $names .alert }}
  {{- $override := get $overrides .alert | default dict }}
  {{- $expression := replace `job="sluice"` $job .expr | trim }}
  {{- if hasKey $override "threshold" }}
    {{- if not (regexMatch `> [0-9.]+$` $expression) }}
      {{- fail (printf "monitoring.alerts.overrides.%s: that alert has no threshold." .alert) }}
    {{- end }}
    {{- $expression = regexReplaceAll `> [0-9.]+$` $expression (print "> " $override.threshold) }}
  {{- end }}
  {{- $_ := set $rule "expr" $expression }}
  {{- $_ = set $rule "for" ($override.for | default .for) }}
  {{- $_ = set .labels "severity" ($override.severity | default .labels.severity) }}
  {{- /* Alertmanager routes by it. */}}
  {{- $_ = set .labels "namespace" $.Release.Namespace }}
  {{- if dig "enabled" true $override }}{{ $rules = append $rules $rule }}{{ end }}
{{- end }}
{{- range keys $overrides }}
  {{- if not (has . $names) }}
    {{- fail (printf "monitoring.alerts.overrides.%s: there is no such alert. There are %s." . (join ", " $names)) }}
  {{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "sluice.metadata" (dict "root" . "name" (include "sluice.name" .) "labels" $alerts.labels) }}
spec:
  groups:
    - name: {{ $group.name }}
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
