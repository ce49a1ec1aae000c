{{/* Takes root, component, pool, and values with podLabels and podAnnotations. */}}
{{- define "sluice.podMetadata" -}}
metadata:
  {{- /* No versions here: a new chart that changes nothing else must not reload a model. */}}
  labels:
    {{- merge (include "sluice.selector" . | fromYaml) (.values.podLabels | default dict) | toYaml | nindent 4 }}
  {{- with .values.podAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* What every pod has. Takes root, and values that may say where it runs. */}}
{{- define "sluice.podSettings" -}}
# Or each Service in the namespace would add variables such as SLUICE_PORT.
enableServiceLinks: false
automountServiceAccountToken: false
{{- with .root.Values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .root.Values.podSecurityContext }}
securityContext: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key := list "nodeSelector" "affinity" "tolerations" "topologySpreadConstraints" "priorityClassName" "runtimeClassName" }}
{{- with get $.values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* What every container has. Takes root, kind (of image) and args. */}}
{{- define "sluice.containerSettings" -}}
image: {{ include "sluice.image" . | quote }}
imagePullPolicy: {{ .root.Values.image.pullPolicy }}
args:
  {{- /* Kubernetes expands $(NAME), and turns $$ into $. */}}
  {{- range .args }}
  - {{ replace "$" "$$" . | toJson }}
  {{- end }}
terminationMessagePolicy: FallbackToLogsOnError
{{- with .root.Values.securityContext }}
securityContext: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes check, period and failures. */}}
{{- define "sluice.probe" -}}
{{ toYaml .check }}
periodSeconds: {{ .period }}
timeoutSeconds: 5
failureThreshold: {{ .failures }}
{{- end }}

{{/* Takes name and secret, and keys if not all are wanted. */}}
{{- define "sluice.secretVolume" -}}
- name: {{ .name }}
  secret:
    secretName: {{ quote .secret }}
    {{- with .keys }}
    items:
      {{- range $path, $key := . }}
      - key: {{ quote $key }}
        path: {{ $path }}
      {{- end }}
    {{- end }}
{{- end }}

{{/* Mounts each volume of a list, read-only, at /etc/sluice/NAME. */}}
{{- define "sluice.configMounts" -}}
{{- range . }}
- name: {{ .name }}
  mountPath: /etc/sluice/{{ .name }}
  readOnly: true
{{- end }}
{{- end }}

{{/* Empty if clients need no key. */}}
{{- define "sluice.apiKeysVolume" -}}
{{- with .Values.auth }}
{{- if or .apiKeys .existingSecret }}
{{- $secret := .existingSecret | default (print (include "sluice.name" $) "-auth") }}
{{ include "sluice.secretVolume" (dict "name" "auth" "secret" $secret "keys" (dict "api-keys" .secretKey)) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes root, component, pool, name, and values with disruptionBudget. */}}
{{- define "sluice.disruptionBudget" -}}
{{- if .values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "sluice.metadata" . }}
spec:
  maxUnavailable: {{ toJson .values.disruptionBudget.maxUnavailable }}
  # Or a pod that cannot load would hold up its node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "sluice.selector" . | nindent 6 }}
{{- end }}
{{- end }}
