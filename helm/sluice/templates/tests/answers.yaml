{{- /* `helm test`: every pool's model answers through the Service. */}}

{{- define "sluice.testVolumes" -}}
{{- include "sluice.apiKeysVolume" . }}
{{- with .Values.tls }}
{{- if and .secretName .authorityKey }}
{{ include "sluice.secretVolume" (dict "name" "tls" "secret" .secretName "keys" (dict "ca.crt" .authorityKey)) }}
{{- end }}
{{- with .clientSecretName }}
{{ include "sluice.secretVolume" (dict "name" "client-tls" "secret" .) }}
{{- end }}
{{- end }}
{{- end }}

{{- $name := include "sluice.name" . }}
{{- $tls := .Values.tls }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- $volumes := include "sluice.testVolumes" . | fromYamlArray }}
{{- $args := list "--num-prompts=2" "--num-warmups=0" "--input-len=8" "--output-len=8" "--vocab-size=256" "--timeout=120" }}
{{- $urls := dict "http" (printf "http://%s:%d" $host (int .Values.service.httpPort)) "grpc" (printf "grpc://%s:%d" $host (int .Values.service.grpcPort)) }}
{{- if $tls.secretName }}
  {{- /* Only over gRPC can the client verify a name other than the Service's. */}}
  {{- $urls = dict "grpc" (replace "grpc://" "grpcs://" $urls.grpc) }}
  {{- $args = append $args (print "--ssl-name=" (include "sluice.tlsName" .)) }}
  {{- if $tls.authorityKey }}{{ $args = append $args "--ssl-ca-certs=/etc/sluice/tls/ca.crt" }}{{ end }}
  {{- if $tls.clientSecretName }}
    {{- $args = concat $args (list "--ssl-certfile=/etc/sluice/client-tls/tls.crt" "--ssl-keyfile=/etc/sluice/client-tls/tls.key") }}
  {{- end }}
{{- end }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" }}

{{- /* One container a pod, as `helm test --logs` needs. */}}
{{- range $pool := include "sluice.pools" . | fromJsonArray }}
{{- if .mostReplicas }}
{{- range $protocol, $url := $urls }}
---
apiVersion: v1
kind: Pod
{{ include "sluice.metadata" (dict "root" $ "component" "test" "name" (printf "%s-test-%s-%s" $name $pool.name $protocol) "annotations" $hook) }}
spec:
  {{- include "sluice.podSettings" (dict "root" $ "values" (pick $.Values.router "nodeSelector" "tolerations")) | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: test
      command:
        - /bin/sh
        - -c
        - |
          keys=/etc/sluice/auth/api-keys
          if [ -f "$keys" ]; then
            while read -r line || [ -n "$line" ]; do
              key=${line%%[[:space:]]*}
              case $key in "" | "#"*) ;; *) export SLUICE_API_KEY="$key" ;; esac
            done <"$keys"
          fi
          exec /usr/bin/sluice bench "$@"
        - test
      {{- $all := concat (list (print "--url=" $url) (print "--model=" $pool.served)) $args }}
      {{- include "sluice.containerSettings" (dict "root" $ "kind" "cpu" "args" $all) | nindent 6 }}
      resources:
        requests: {cpu: 100m, memory: 128Mi}
        limits: {cpu: 1, memory: 512Mi}
      {{- with $volumes }}
      volumeMounts: {{- include "sluice.configMounts" . | trim | nindent 8 }}
  volumes: {{- toYaml . | nindent 4 }}
      {{- end }}
{{- end }}
{{- end }}
{{- end }}
