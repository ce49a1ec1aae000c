{{- $name := include "sluice.name" . }}
{{- $service := .Values.service }}
{{- $routers := dict "root" . "component" "router" }}
{{- $workers := dict "root" . "component" "worker" }}
{{- $plain := empty .Values.tls.secretName }}
apiVersion: v1
kind: Service
{{ include "sluice.metadata" (merge (dict "name" $name "annotations" $service.annotations) $routers) }}
spec:
  type: {{ $service.type }}
  selector: {{- include "sluice.selector" $routers | nindent 4 }}
  ports:
    - name: http
      port: {{ int $service.httpPort }}
      targetPort: http
      appProtocol: {{ ternary "http" "https" $plain }}
    - name: grpc
      port: {{ int $service.grpcPort }}
      targetPort: grpc
      appProtocol: {{ ternary "kubernetes.io/h2c" "https" $plain }}
{{- if $service.headless }}
---
apiVersion: v1
kind: Service
{{ include "sluice.metadata" (merge (dict "name" (print $name "-headless")) $routers) }}
spec:
  clusterIP: None
  selector: {{- include "sluice.selector" $routers | nindent 4 }}
  ports:
    - name: http
      port: 8000
    - name: grpc
      port: 8001
{{- end }}
---
apiVersion: v1
kind: Service
{{ include "sluice.metadata" (merge (dict "name" (print $name "-worker")) $workers) }}
spec:
  clusterIP: None
  # Routers probe workers themselves. So they know a pod while it loads, whatever DNS has cached.
  publishNotReadyAddresses: true
  selector: {{- include "sluice.selector" $workers | nindent 4 }}
  ports:
    - name: grpc
      port: 9001
