{{- range $pool := include "sluice.pools" . | fromJsonArray }}
{{- with $scaling := .autoscaling }}
{{- if .enabled }}
{{- $selector := .selector | default (printf "job=%q, pool=%q" (include "sluice.job" $) $pool.name) }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "sluice.metadata" (dict "root" $ "component" "worker" "pool" $pool "name" $pool.object) }}
spec:
  scaleTargetRef:
    name: {{ $pool.object }}
  minReplicaCount: {{ int .minReplicas }}
  maxReplicaCount: {{ int .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      # KEDA's own choice can be too long.
      name: {{ $pool.object }}
      behavior:
        scaleDown:
          stabilizationWindowSeconds: {{ int .scaleDownDelaySeconds }}
          policies:
            - {type: Pods, value: 1, periodSeconds: 120}
  triggers:
    {{- range $state, $target := dict "waiting" .waitingPerReplica "running" .runningPerReplica }}
    - type: prometheus
      name: {{ $state }}
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote $scaling.prometheusUrl }}
        query: {{ printf "sum(avg_over_time(sluice_num_requests_%s{%s}[1m]))" $state $selector | toJson }}
        threshold: {{ int $target | quote }}
        # Missing series are an error, which keeps the replicas, and not an idle pool.
        ignoreNullValues: "false"
        {{- with $scaling.authModes }}
        authModes: {{ quote . }}
        {{- end }}
      {{- with $scaling.authentication }}
      authenticationRef:
        name: {{ quote . }}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}
{{- end }}
