{{- range $pool := include "sluice.pools" . | fromJsonArray }}
{{- $values := merge (include "sluice.poolPlacement" $pool | fromJson) $pool }}
{{- $own := dict "root" $ "component" "worker" "pool" $pool "name" .object "values" $values }}

{{- $args := list (print "--model=" .model) (print "--device=" .device)
    (print "--tensor-parallel-size=" (int .tensorParallelSize))
    (print "--host=" $.Values.listenAddress) "--port=9000" "--grpc-port=9001"
    (print "--drain-timeout=" (int .drainTimeoutSeconds))
    (print "--log-level=" $.Values.logLevel) (print "--log-format=" $.Values.logFormat) }}
{{- range .servedModelNames }}{{ $args = append $args (print "--served-model-name=" .) }}{{ end }}
{{- with .revision }}{{ $args = append $args (print "--revision=" .) }}{{ end }}
{{- with .quantization }}{{ $args = append $args (print "--quantization=" .) }}{{ end }}
{{- with .maxModelLen }}{{ $args = append $args (print "--max-model-len=" (int .)) }}{{ end }}
{{- if $.Values.workerTls.workerSecretName }}
  {{- $args = concat $args (list "--ssl-certfile=/etc/sluice/tls/tls.crt" "--ssl-keyfile=/etc/sluice/tls/tls.key"
      "--ssl-ca-certs=/etc/sluice/tls/ca.crt") }}
{{- end }}
{{- $args = concat $args (.extraArgs | default list) }}

{{- $resources := deepCopy (.resources | default dict) }}
{{- if eq .device "cuda" }}
  {{- $_ := set $resources "limits" (set ($resources.limits | default dict) .gpuResource (int .tensorParallelSize)) }}
{{- end }}

{{- $alive := dict "httpGet" (dict "path" "/livez" "port" "http") }}
{{- $ready := dict "httpGet" (dict "path" "/health" "port" "http") }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "sluice.metadata" $own }}
spec:
  {{- if not .autoscaling.enabled }}
  replicas: {{ int .replicas }}
  {{- end }}
  # Routers get two looks at DNS to find a new pod before the next old one goes.
  minReadySeconds: 10
  progressDeadlineSeconds: {{ add .startupTimeoutSeconds .drainTimeoutSeconds 600 }}
  strategy:
    rollingUpdate: {{- toYaml .rollingUpdate | nindent 6 }}
  selector:
    matchLabels: {{- include "sluice.selector" $own | nindent 6 }}
  template:
    {{- include "sluice.podMetadata" $own | nindent 4 }}
    spec:
      {{- include "sluice.podSettings" $own | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .drainTimeoutSeconds 10 }}
      containers:
        - name: worker
          command: [/usr/bin/sluice-worker]
          {{- include "sluice.containerSettings" (dict "root" $ "kind" .device "args" $args) | nindent 10 }}
          env:
            # The CUDA driver caches compiled kernels there.
            - name: HOME
              value: /tmp
            {{- include "sluice.modelEnv" $own | nindent 12 }}
          ports:
            - name: http
              containerPort: 9000
            - name: grpc
              containerPort: 9001
          startupProbe: {{- include "sluice.probe" (dict "check" $ready "period" 5 "failures" (div (add .startupTimeoutSeconds 4) 5)) | nindent 12 }}
          readinessProbe: {{- include "sluice.probe" (dict "check" $ready "period" 5 "failures" 2) | nindent 12 }}
          livenessProbe: {{- include "sluice.probe" (dict "check" $alive "period" 10 "failures" 6) | nindent 12 }}
          {{- with $resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            - name: model-cache
              mountPath: /cache
            - name: shm
              mountPath: /dev/shm
            - name: tmp
              mountPath: /tmp
            {{- if $.Values.workerTls.workerSecretName }}
            {{- include "sluice.configMounts" (list (dict "name" "tls")) | trim | nindent 12 }}
            {{- end }}
            {{- with .extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- include "sluice.modelCacheVolume" $ | nindent 8 }}
        - name: shm
          emptyDir:
            medium: Memory
            sizeLimit: {{ .shmSize }}
        - name: tmp
          emptyDir: {}
        {{- with $.Values.workerTls.workerSecretName }}
        {{- include "sluice.secretVolume" (dict "name" "tls" "secret" .) | nindent 8 }}
        {{- end }}
        {{- with .extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- include "sluice.disruptionBudget" $own }}
{{- end }}
