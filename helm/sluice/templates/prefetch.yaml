{{- /* Takes root and pool. It runs where the pool does, since a volume may be tied to a zone or node. */}}
{{- define "sluice.prefetchPod" -}}
{{- $values := merge (omit (include "sluice.poolPlacement" .pool | fromJson) "affinity") (pick .pool "podLabels" "podAnnotations") }}
{{- with (.pool.affinity | default dict).nodeAffinity }}{{ $_ := set $values "affinity" (dict "nodeAffinity" .) }}{{ end }}
{{- $own := dict "root" .root "component" "prefetch" "pool" .pool "values" $values }}
{{- $args := list .pool.model (print "--log-format=" .root.Values.logFormat) }}
{{- with .pool.revision }}{{ $args = append $args (print "--revision=" .) }}{{ end -}}
{{ include "sluice.podMetadata" $own }}
spec:
  {{- include "sluice.podSettings" $own | nindent 2 }}
  restartPolicy: OnFailure
  containers:
    - name: prefetch
      command: [/usr/bin/sluice, pull]
      {{- include "sluice.containerSettings" (dict "root" .root "kind" "cpu" "args" $args) | nindent 6 }}
      env: {{- include "sluice.modelEnv" $own | nindent 8 }}
      {{- with .root.Values.modelCache.prefetch.resources }}
      resources: {{- toYaml . | nindent 8 }}
      {{- end }}
      volumeMounts:
        - name: model-cache
          mountPath: /cache
        {{- with .pool.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumes:
    {{- include "sluice.modelCacheVolume" .root | nindent 4 }}
    {{- with .pool.extraVolumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{- if .Values.modelCache.prefetch.enabled }}
{{- range include "sluice.pools" . | fromJsonArray }}
{{- if not (hasPrefix "/" .model) }}
{{- $pod := include "sluice.prefetchPod" (dict "root" $ "pool" .) }}
{{- /* A Job's pod cannot change, so another pod gets another name. */}}
{{- $name := printf "%s-prefetch-%s-%s" (include "sluice.name" $) (trunc 8 .name) (sha256sum $pod | trunc 6) }}
---
apiVersion: batch/v1
kind: Job
{{ include "sluice.metadata" (dict "root" $ "component" "prefetch" "pool" . "name" $name) }}
spec:
  template: {{- $pod | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
