{{- with .Values.monitoring.dashboards }}
{{- if .enabled }}
apiVersion: v1
kind: ConfigMap
{{ include "sluice.metadata" (dict "root" $ "name" (print (include "sluice.name" $) "-dashboards") "labels" .labels "annotations" .annotations) }}
data: {{- ($.Files.Glob "files/dashboards/*.json").AsConfig | nindent 2 }}
{{- end }}
{{- end }}
