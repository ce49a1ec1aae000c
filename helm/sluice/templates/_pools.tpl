{{/*
A JSON list of every pool's complete values, with `worker` first. Each also has its name, the name
of its objects, the name that clients ask for, and its key in the values.
*/}}
{{- define "sluice.pools" -}}
{{- $base := include "sluice.name" . -}}
{{- $worker := .Values.worker -}}
{{- $pools := list (merge (dict "name" "default" "object" (print $base "-worker") "key" "worker") $worker) -}}
{{- range $name, $own := .Values.pools -}}
  {{- if eq $name "default" }}{{ fail "pools.default: that is the name of the pool under `worker`. Choose another." }}{{ end -}}
  {{- $pool := omit (deepCopy $worker) "model" "revision" "servedModelNames" "quantization" "maxModelLen" "extraArgs" -}}
  {{- range $key, $value := $own -}}
    {{- /* Other maps are replaced whole, so that a pool can drop a node selector or a limit. */ -}}
    {{- if has $key (list "autoscaling" "disruptionBudget" "rollingUpdate") -}}
      {{- range $field, $setting := $value }}{{ $_ := set (get $pool $key) $field $setting }}{{ end -}}
    {{- else -}}
      {{- $_ := set $pool $key $value -}}
    {{- end -}}
  {{- end -}}
  {{- $pools = append $pools (merge (dict "name" $name "object" (print $base "-worker-" $name) "key" (print "pools." $name)) $pool) -}}
{{- end -}}
{{- range $pools -}}
  {{- $_ := set . "served" (.servedModelNames | default (list .model) | first) -}}
  {{- $_ = set . "mostReplicas" (ternary .autoscaling.maxReplicas .replicas .autoscaling.enabled) -}}
{{- end -}}
{{- toJson $pools -}}
{{- end }}

{{/* The variables that say where models come from and go. Takes root and pool. */}}
{{- define "sluice.modelEnv" -}}
{{- $hub := .root.Values.hub -}}
- name: HF_HOME
  value: /cache
{{- if or $hub.token $hub.existingSecret }}
- name: HF_TOKEN
  valueFrom:
    secretKeyRef:
      name: {{ $hub.existingSecret | default (print (include "sluice.name" .root) "-hub") | quote }}
      key: {{ quote $hub.secretKey }}
{{- end }}
{{- with $hub.endpoint }}
- name: HF_ENDPOINT
  value: {{ replace "$" "$$" . | toJson }}
{{- end }}
{{- if $hub.offline }}
- name: HF_HUB_OFFLINE
  value: "1"
{{- end }}
{{- with .pool.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "sluice.modelCacheVolume" -}}
{{- $cache := .Values.modelCache -}}
- name: model-cache
{{- if $cache.claim.enabled }}
  persistentVolumeClaim:
    claimName: {{ include "sluice.name" . }}-models
{{- else }}
  {{- $cache.volume | default (dict "emptyDir" dict) | toYaml | nindent 2 }}
{{- end }}
{{- end }}

{{/* Where a pool's pods may run. Takes the pool. */}}
{{- define "sluice.poolPlacement" -}}
{{- $placement := pick . "nodeSelector" "affinity" "tolerations" "priorityClassName" -}}
{{- if eq .device "cuda" -}}
  {{- $gpu := dict "key" .gpuResource "operator" "Exists" "effect" "NoSchedule" -}}
  {{- $_ := set $placement "tolerations" (append (.tolerations | default list) $gpu | uniq) -}}
{{- end -}}
{{- toJson $placement -}}
{{- end }}
