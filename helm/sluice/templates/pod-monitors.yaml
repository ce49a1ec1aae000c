{{- $monitor := .Values.monitoring.podMonitor }}
{{- $tls := .Values.tls }}
{{- if $monitor.enabled }}
{{- /* One for each, since only routers' HTTP may have TLS. */}}
{{- range $component := list "router" "worker" }}
{{- $own := dict "root" $ "component" $component "name" (print (include "sluice.name" $) "-" $component) "labels" $monitor.labels }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "sluice.metadata" $own }}
spec:
  selector:
    matchLabels: {{- include "sluice.selector" $own | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      interval: {{ $monitor.interval }}
      relabelings:
        - targetLabel: job
          replacement: {{ include "sluice.job" $ | quote }}
        - targetLabel: instance
          sourceLabels: [__meta_kubernetes_pod_name]
        - targetLabel: pool
          sourceLabels: [__meta_kubernetes_pod_label_sluice_pool]
      {{- if and (eq $component "router") $tls.secretName }}
      scheme: https
      tlsConfig:
        serverName: {{ include "sluice.tlsName" $ | quote }}
        {{- with $tls.authorityKey }}
        ca:
          secret: {name: {{ quote $tls.secretName }}, key: {{ quote . }}}
        {{- end }}
        {{- with $tls.clientSecretName }}
        cert:
          secret: {name: {{ quote . }}, key: tls.crt}
        keySecret: {name: {{ quote . }}, key: tls.key}
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
