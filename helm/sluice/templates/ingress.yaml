{{- $name := include "sluice.name" . }}
{{- with $ingress := .Values.ingress }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: Ingress
{{ include "sluice.metadata" (dict "root" $ "name" $name "annotations" .annotations) }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .tls }}
  tls: {{- toYaml . | nindent 4 }}
  {{- end }}
  rules:
    {{- range .hosts }}
    - host: {{ quote . }}
      http:
        paths:
          {{- range $ingress.paths }}
          - path: {{ quote . }}
            pathType: Prefix
            backend:
              service:
                name: {{ quote $name }}
                port:
                  name: http
          {{- end }}
    {{- end }}
{{- end }}
{{- end }}
