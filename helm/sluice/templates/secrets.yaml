{{- $name := include "sluice.name" . }}
{{- with .Values.hub.token }}
---
apiVersion: v1
kind: Secret
{{ include "sluice.metadata" (dict "root" $ "name" (print $name "-hub")) }}
data:
  {{ quote $.Values.hub.secretKey }}: {{ b64enc . | quote }}
{{- end }}
{{- with .Values.auth.apiKeys }}
---
apiVersion: v1
kind: Secret
{{ include "sluice.metadata" (dict "root" $ "name" (print $name "-auth")) }}
data:
  {{ quote $.Values.auth.secretKey }}: {{ join "\n" . | b64enc | quote }}
{{- end }}
