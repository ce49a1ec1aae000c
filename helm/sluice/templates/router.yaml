{{- define "sluice.routerVolumes" -}}
{{- include "sluice.apiKeysVolume" . }}
{{- with .Values.tls.secretName }}
{{ include "sluice.secretVolume" (dict "name" "tls" "secret" .) }}
{{- end }}
{{- with .Values.tls.clientSecretName }}
{{ include "sluice.secretVolume" (dict "name" "client-tls" "secret" . "keys" (dict "ca.crt" "ca.crt")) }}
{{- end }}
{{- with .Values.workerTls.routerSecretName }}
{{ include "sluice.secretVolume" (dict "name" "worker-tls" "secret" .) }}
{{- end }}
{{- if .Values.router.chatTemplate }}
- name: chat
  configMap:
    name: {{ include "sluice.name" . }}-chat
{{- end }}
{{- end }}

{{- $router := deepCopy .Values.router }}
{{- $own := dict "root" . "component" "router" "name" (print (include "sluice.name" .) "-router") "values" $router }}
{{- $volumes := include "sluice.routerVolumes" . | fromYamlArray }}

{{- $args := list (print "--host=" .Values.listenAddress) "--port=8000" "--grpc-port=8001"
    (print "--drain-delay=" (int $router.drainDelaySeconds))
    (print "--drain-timeout=" (int $router.drainTimeoutSeconds))
    (print "--log-level=" .Values.logLevel) (print "--log-format=" .Values.logFormat) }}
{{- /* One name for all pools, so that a new pool restarts no router. The last dot skips the search list. */}}
{{- $args = append $args (printf "--workers-dns=%s-worker.%s.svc.%s.:9001" (include "sluice.name" .) .Release.Namespace .Values.clusterDomain) }}
{{- if include "sluice.apiKeysVolume" . }}
  {{- $args = append $args "--api-key-file=/etc/sluice/auth/api-keys" }}
{{- end }}
{{- if .Values.tls.secretName }}
  {{- $args = concat $args (list "--ssl-certfile=/etc/sluice/tls/tls.crt" "--ssl-keyfile=/etc/sluice/tls/tls.key") }}
{{- end }}
{{- if .Values.tls.clientSecretName }}
  {{- $args = append $args "--ssl-ca-certs=/etc/sluice/client-tls/ca.crt" }}
{{- end }}
{{- if .Values.workerTls.routerSecretName }}
  {{- $args = concat $args (list "--worker-ssl-certfile=/etc/sluice/worker-tls/tls.crt"
      "--worker-ssl-keyfile=/etc/sluice/worker-tls/tls.key" "--worker-ssl-ca-certs=/etc/sluice/worker-tls/ca.crt"
      (print "--worker-ssl-name=" .Values.workerTls.serverName)) }}
{{- end }}
{{- if $router.chatTemplate }}
  {{- $args = append $args "--chat-template=/etc/sluice/chat/template.jinja" }}
{{- end }}
{{- $args = concat $args ($router.extraArgs | default list) }}

{{- /* A router reads these files only when it starts. */}}
{{- if or .Values.auth.apiKeys $router.chatTemplate }}
  {{- $checksum := list .Values.auth.apiKeys $router.chatTemplate | toJson | sha256sum }}
  {{- $_ := set $router "podAnnotations" (merge (dict "checksum/files" $checksum) ($router.podAnnotations | default dict)) }}
{{- end }}
{{- if not $router.topologySpreadConstraints }}
  {{- $_ := set $router "topologySpreadConstraints" (list (dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname"
      "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" (dict "matchLabels" (include "sluice.selector" $own | fromYaml)))) }}
{{- end }}

{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.secretName) }}
{{- $alive := dict "httpGet" (dict "path" "/livez" "port" "http" "scheme" $scheme) }}
{{- $ready := dict "httpGet" (dict "path" "/health" "port" "http" "scheme" $scheme) }}
{{- /* The kubelet has no client certificate. */}}
{{- if .Values.tls.clientSecretName }}
  {{- $alive = dict "tcpSocket" (dict "port" "http") }}
  {{- $ready = $alive }}
{{- end }}

{{- $startup := 0 }}
{{- range include "sluice.pools" . | fromJsonArray }}{{ $startup = max $startup .startupTimeoutSeconds }}{{ end }}
apiVersion: apps/v1
kind: Deployment
{{ include "sluice.metadata" $own }}
spec:
  replicas: {{ int $router.replicas }}
  # A router is ready only once a worker is.
  progressDeadlineSeconds: {{ add $startup 600 }}
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels: {{- include "sluice.selector" $own | nindent 6 }}
  template:
    {{- include "sluice.podMetadata" $own | nindent 4 }}
    spec:
      {{- include "sluice.podSettings" $own | nindent 6 }}
      terminationGracePeriodSeconds: {{ add $router.drainTimeoutSeconds 10 }}
      containers:
        - name: router
          command: [/usr/bin/sluice-router]
          {{- include "sluice.containerSettings" (dict "root" . "kind" "router" "args" $args) | nindent 10 }}
          {{- with $router.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: http
              containerPort: 8000
            - name: grpc
              containerPort: 8001
          startupProbe: {{- include "sluice.probe" (dict "check" $alive "period" 2 "failures" 30) | nindent 12 }}
          readinessProbe: {{- include "sluice.probe" (dict "check" $ready "period" 5 "failures" 2) | nindent 12 }}
          livenessProbe: {{- include "sluice.probe" (dict "check" $alive "period" 10 "failures" 6) | nindent 12 }}
          {{- with $router.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with concat (include "sluice.configMounts" $volumes | fromYamlArray) ($router.extraVolumeMounts | default list) }}
          volumeMounts: {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with concat $volumes ($router.extraVolumes | default list) }}
      volumes: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- include "sluice.disruptionBudget" $own }}
{{- with $router.chatTemplate }}
---
apiVersion: v1
kind: ConfigMap
{{ include "sluice.metadata" (dict "root" $ "component" "router" "name" (print (include "sluice.name" $) "-chat")) }}
data:
  template.jinja: {{ toJson . }}
{{- end }}
