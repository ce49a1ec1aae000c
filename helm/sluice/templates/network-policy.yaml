{{- if .Values.networkPolicy.enabled }}
{{- $workers := dict "root" . "component" "worker" "name" (print (include "sluice.name" .) "-worker") }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "sluice.metadata" $workers }}
spec:
  podSelector:
    matchLabels: {{- include "sluice.selector" $workers | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # A worker knows no API key.
    - ports:
        - port: 9001
      from:
        - podSelector:
            matchLabels: {{- include "sluice.selector" (dict "root" . "component" "router") | nindent 14 }}
    - ports:
        - port: 9000
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
