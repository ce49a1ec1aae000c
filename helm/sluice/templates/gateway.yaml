{{- $name := include "sluice.name" . }}
{{- $gateway := .Values.gateway }}
{{- if and $gateway.enabled $gateway.httpHostnames }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
{{ include "sluice.metadata" (dict "root" . "name" $name) }}
spec:
  parentRefs: {{- toYaml $gateway.parentRefs | nindent 4 }}
  hostnames: {{- toYaml $gateway.httpHostnames | nindent 4 }}
  rules:
    - matches:
        {{- range $gateway.paths }}
        - path:
            type: PathPrefix
            value: {{ quote . }}
        {{- end }}
      # No limit: a Gateway's default would cut long answers.
      timeouts:
        request: 0s
      backendRefs:
        - name: {{ quote $name }}
          port: {{ int .Values.service.httpPort }}
{{- end }}
{{- if and $gateway.enabled $gateway.grpcHostnames }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
{{ include "sluice.metadata" (dict "root" . "name" $name) }}
spec:
  parentRefs: {{- toYaml $gateway.parentRefs | nindent 4 }}
  hostnames: {{- toYaml $gateway.grpcHostnames | nindent 4 }}
  rules:
    - backendRefs:
        - name: {{ quote $name }}
          port: {{ int .Values.service.grpcPort }}
{{- end }}
