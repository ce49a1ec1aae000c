{{- /* Refuses values that contradict each other. The schema checks each alone. */ -}}

{{- /* Takes key, args, and owned: the flags that the chart sets, each with the value to use. */ -}}
{{- define "sluice.checkArgs" -}}
{{- range .args -}}
  {{- $flag := splitList "=" . | first | replace "_" "-" -}}
  {{- with get $.owned $flag -}}
    {{- fail (printf "%s.extraArgs has %s, on which other parts of the chart depend. Use %s." $.key $flag .) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- $values := .Values -}}
{{- $router := $values.router -}}
{{- $cache := $values.modelCache -}}
{{- $monitoring := $values.monitoring -}}

{{- include "sluice.checkArgs" (dict "key" "router" "args" $router.extraArgs "owned" (dict
    "--host" "listenAddress" "--port" "service.httpPort" "--grpc-port" "service.grpcPort"
    "--drain-timeout" "router.drainTimeoutSeconds" "--drain-delay" "router.drainDelaySeconds"
    "--api-key" "auth.apiKeys" "--api-key-file" "auth.existingSecret"
    "--ssl-certfile" "tls.secretName" "--ssl-keyfile" "tls.secretName"
    "--ssl-ca-certs" "tls.clientSecretName")) -}}
{{- if ge (int $router.drainDelaySeconds) (int $router.drainTimeoutSeconds) -}}
  {{- fail "router.drainDelaySeconds must be less than router.drainTimeoutSeconds, which includes it." -}}
{{- end -}}

{{- $workers := 0 -}}
{{- range include "sluice.pools" . | fromJsonArray -}}
  {{- $workers = add $workers .mostReplicas -}}
  {{- $ranks := print .key ".tensorParallelSize" -}}
  {{- $owned := dict "--host" "listenAddress" "--port" "the default" "--grpc-port" "the default"
      "--model" (print .key ".model") "--revision" (print .key ".revision")
      "--served-model-name" (print .key ".servedModelNames") "--device" (print .key ".device")
      "--tensor-parallel-size" $ranks "-tp" $ranks "--drain-timeout" (print .key ".drainTimeoutSeconds")
      "--ssl-certfile" "workerTls" "--ssl-keyfile" "workerTls" "--ssl-ca-certs" "workerTls" -}}
  {{- if or .autoscaling.enabled $monitoring.alerts.enabled $monitoring.dashboards.enabled -}}
    {{- $_ := set $owned "--metrics-prefix" "the default with alerts, dashboards or autoscaling" -}}
  {{- end -}}
  {{- include "sluice.checkArgs" (dict "key" .key "args" .extraArgs "owned" $owned) -}}
  {{- if or (hasKey (dig "resources" "limits" dict .) .gpuResource) (hasKey (dig "resources" "requests" dict .) .gpuResource) -}}
    {{- fail (printf "%s.resources has %s. Set %s.device to cuda and %s instead." .key .gpuResource .key $ranks) -}}
  {{- end -}}
  {{- if not (or (trimSuffix "%" (print .rollingUpdate.maxSurge) | int) (trimSuffix "%" (print .rollingUpdate.maxUnavailable) | int)) -}}
    {{- fail (printf "%s.rollingUpdate: maxSurge and maxUnavailable are both 0, so no pod could be replaced." .key) -}}
  {{- end -}}
  {{- if .autoscaling.enabled -}}
    {{- if not .autoscaling.prometheusUrl -}}
      {{- fail (printf "%s.autoscaling.prometheusUrl is empty. KEDA reads the queue's depth from there." .key) -}}
    {{- else if gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas) -}}
      {{- fail (printf "%s.autoscaling.minReplicas is above maxReplicas." .key) -}}
    {{- else if not (or $monitoring.podMonitor.enabled .autoscaling.selector) -}}
      {{- fail (printf "%s.autoscaling needs monitoring.podMonitor.enabled, or a selector for your own scrape job." .key) -}}
    {{- else if ne (empty .autoscaling.authentication) (empty .autoscaling.authModes) -}}
      {{- fail (printf "%s.autoscaling needs both authentication and authModes, or neither." .key) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- if and $cache.claim.enabled $cache.volume -}}
  {{- fail "modelCache.claim.enabled and modelCache.volume are both set. Choose one." -}}
{{- else if and $cache.claim.enabled (ne $cache.claim.accessMode "ReadWriteMany") (gt $workers 1) -}}
  {{- fail (printf "modelCache.claim.accessMode is %s, but up to %d workers on any nodes share it. Use ReadWriteMany." $cache.claim.accessMode $workers) -}}
{{- end -}}
{{- if $cache.prefetch.enabled -}}
  {{- $volume := $cache.volume | default dict -}}
  {{- if or (not (or $cache.claim.enabled $volume)) (hasKey $volume "emptyDir") (hasKey $volume "ephemeral") -}}
    {{- fail "modelCache.prefetch needs a cache that outlives its pod. Set modelCache.claim.enabled or modelCache.volume." -}}
  {{- else if $values.hub.offline -}}
    {{- fail "modelCache.prefetch cannot download with hub.offline." -}}
  {{- end -}}
{{- end -}}

{{- if and $values.hub.token $values.hub.existingSecret -}}
  {{- fail "hub.token and hub.existingSecret are both set. Choose one." -}}
{{- else if and $values.auth.apiKeys $values.auth.existingSecret -}}
  {{- fail "auth.apiKeys and auth.existingSecret are both set. Choose one." -}}
{{- else if and $values.tls.clientSecretName (not $values.tls.secretName) -}}
  {{- fail "tls.clientSecretName needs tls.secretName, which turns TLS on." -}}
{{- else if ne (empty $values.workerTls.routerSecretName) (empty $values.workerTls.workerSecretName) -}}
  {{- fail "workerTls needs both routerSecretName and workerSecretName." -}}
{{- else if eq (int $values.service.httpPort) (int $values.service.grpcPort) -}}
  {{- fail "service.httpPort and service.grpcPort must differ." -}}
{{- else if and $values.ingress.enabled (not $values.ingress.hosts) -}}
  {{- fail "ingress.hosts is empty. Name at least one." -}}
{{- else if and $monitoring.alerts.enabled (not (or $monitoring.podMonitor.enabled $monitoring.job)) -}}
  {{- fail "monitoring.alerts needs monitoring.podMonitor.enabled, or monitoring.job for your own scrape job." -}}
{{- end -}}

{{- with $values.gateway -}}
{{- if .enabled -}}
  {{- if not .parentRefs -}}
    {{- fail "gateway.parentRefs is empty. Name the Gateway, as in [{name: public}]." -}}
  {{- else if not (or .httpHostnames .grpcHostnames) -}}
    {{- fail "gateway needs httpHostnames or grpcHostnames." -}}
  {{- end -}}
  {{- range .grpcHostnames -}}
    {{- if has . $values.gateway.httpHostnames -}}
      {{- fail (printf "gateway: %s is in both httpHostnames and grpcHostnames. A Gateway may refuse one of two such routes." .) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end -}}
