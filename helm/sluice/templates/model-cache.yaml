{{- with .Values.modelCache.claim }}
{{- if .enabled }}
{{- $annotations := ternary (dict "helm.sh/resource-policy" "keep") dict .keep }}
apiVersion: v1
kind: PersistentVolumeClaim
{{ include "sluice.metadata" (dict "root" $ "name" (print (include "sluice.name" $) "-models") "annotations" $annotations) }}
spec:
  accessModes: [{{ .accessMode }}]
  {{- with .storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .size }}
{{- end }}
{{- end }}
