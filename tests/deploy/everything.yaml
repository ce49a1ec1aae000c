# Values that turn on every optional part.
image:
  registry: registry.example.com:5000/team/
  tag: "1.10"
  pullSecrets: [registry]
serviceAccountName: default
router:
  chatTemplate: "{{ messages[-1].content }}"
  podLabels: {team: "007"}
  podAnnotations: {note: "yes"}
  nodeSelector: {size: small}
worker:
  device: cuda
  tensorParallelSize: 2
  replicas: 3
  model: acme/large
  revision: v1
  servedModelNames: [large, big]
  maxModelLen: 1048576
  extraArgs: [--deterministic]
  runtimeClassName: nvidia
  nodeSelector: {accelerator: h100}
  tolerations: [{key: dedicated, operator: Exists}]
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [a]}]}]
  extraEnv: [{name: NCCL_DEBUG, value: INFO}]
  extraVolumes: [{name: more, emptyDir: {}}]
  extraVolumeMounts: [{name: more, mountPath: /more}]
  autoscaling: {enabled: true, prometheusUrl: "http://prometheus:9090"}
pools:
  small:
    model: acme/small:Q6_K
    device: cpu
    tensorParallelSize: 1
    replicas: 0
    nodeSelector: {}
    runtimeClassName: ""
    autoscaling: {enabled: false}
  fourteen-chars:
    model: /more/local
    autoscaling: {maxReplicas: 2, authentication: prometheus, authModes: bearer}
modelCache:
  claim: {enabled: true, storageClass: shared}
  prefetch: {enabled: true}
hub: {token: hub-token}
auth: {apiKeys: [first-key, second-key]}
tls: {secretName: tls, clientSecretName: client-tls}
workerTls: {routerSecretName: router-tls, workerSecretName: worker-tls}
service: {headless: true, httpPort: 80, grpcPort: 81}
networkPolicy:
  metricsFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
ingress:
  enabled: true
  className: public
  hosts: [llm.example.com, "*.llm.example.com"]
  tls: [{secretName: public-tls, hosts: [llm.example.com]}]
gateway:
  enabled: true
  parentRefs: [{name: public}]
  httpHostnames: [llm.example.com]
  grpcHostnames: [grpc.example.com]
monitoring:
  podMonitor: {enabled: true, labels: {release: prometheus}}
  alerts:
    enabled: true
    overrides:
      SluiceSlowFirstToken: {threshold: 20, for: 30m, severity: info}
      SluicePreempting: {enabled: false}
  dashboards: {enabled: true}
