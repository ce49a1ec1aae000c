# values.schema.json checks these, and values/ has examples.

# Replaces RELEASE-sluice at the start of every name.
fullnameOverride: ""
clusterDomain: cluster.local
# "::" where pods have IPv6 addresses.
listenAddress: 0.0.0.0
logLevel: info
logFormat: json

image:
  # Where you pushed the images, as in registry.example.com/team. None are published.
  registry: ""
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []
  router: sluice-router
  # Also runs the prefetch Job and `helm test`.
  cpu: sluice-worker-cpu
  cuda: sluice-worker-cuda

# An existing account for all pods. None of them gets its token.
serviceAccountName: ""
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  # Or each start would visit every file of the model cache.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

router:
  replicas: 2
  # Jinja text to use in place of the chat template of every model.
  chatTemplate: ""
  # After SIGTERM: how long requests are still taken, and when open streams end.
  drainDelaySeconds: 5
  drainTimeoutSeconds: 120
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  resources:
    requests:
      cpu: 250m
      memory: 256Mi
  # Flags of sluice-router, one word each.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # By default routers prefer different nodes.
  topologySpreadConstraints: []
  priorityClassName: ""
  runtimeClassName: ""

worker:
  # A hub name, a hub name with ":Q6_K", or an absolute path in a volume.
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  revision: ""
  # By default the model as written.
  servedModelNames: []
  # fp8, llm-int8 or q8_0, to quantize at load.
  quantization: ""
  # 0 for the model's context, or what the KV cache holds.
  maxModelLen: 0
  # Flags of sluice-worker, one word each.
  extraArgs: []

  # cpu or cuda. It picks the image.
  device: cpu
  replicas: 1
  # With cuda, also each pod's number of GPUs.
  tensorParallelSize: 1
  # Pods ask for this resource, and tolerate a taint of the same name.
  gpuResource: nvidia.com/gpu
  # NCCL fails in the 64 MB that a container gets by default.
  shmSize: 2Gi
  # For the download and the load, after which the pod is restarted and the download resumes.
  startupTimeoutSeconds: 3600
  # After SIGTERM: when open streams are handed to another replica.
  drainTimeoutSeconds: 120
  # An old pod goes before its successor comes, so that no spare GPU is needed.
  rollingUpdate:
    maxSurge: 0
    maxUnavailable: 1
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  # Needs KEDA, and takes the place of `replicas`.
  autoscaling:
    enabled: false
    # As in http://prometheus-operated.monitoring:9090.
    prometheusUrl: ""
    minReplicas: 1
    maxReplicas: 4
    # A replica for each so many sequences that wait.
    waitingPerReplica: 8
    # And for each so many that run, or a pool that has caught up with its queue would shrink.
    runningPerReplica: 64
    scaleDownDelaySeconds: 900
    # PromQL matchers for the pool's series. By default those that the PodMonitor gives it.
    selector: ""
    # The name of a KEDA TriggerAuthentication, and its modes, as in "bearer".
    authentication: ""
    authModes: ""
  # On a CPU, threads follow limits.cpu and the KV cache limits.memory.
  resources:
    requests:
      cpu: 1
      memory: 1Gi
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  runtimeClassName: ""

# More workers behind the same routers, by name. A pool takes the keys of `worker`. It inherits
# those that it leaves out, except the first group, which describes the model.
#   qwen:
#     model: Qwen/Qwen3-0.6B
#     replicas: 2
pools: {}

# Shared by all pools. By default an emptyDir, so that each new pod downloads its model.
modelCache:
  claim:
    # Creates a PersistentVolumeClaim.
    enabled: false
    size: 20Gi
    storageClass: ""
    # ReadWriteOnce is for a single worker.
    accessMode: ReadWriteMany
    # Leaves it behind at `helm uninstall`.
    keep: true
  # Or any volume of your own, as in {persistentVolumeClaim: {claimName: models}}.
  volume: {}
  # A Job for each pool that downloads its model without holding a GPU.
  prefetch:
    enabled: false
    resources:
      requests:
        cpu: 500m
        memory: 256Mi

hub:
  # For gated models: the token, or a Secret that holds it under `secretKey`.
  token: ""
  existingSecret: ""
  secretKey: token
  # A mirror.
  endpoint: ""
  # Uses only what the cache holds.
  offline: false

auth:
  # Clients' keys, or a Secret that holds them under `secretKey`, one a line. A key is ASCII
  # without spaces, commas, semicolons or quotes, and does not start with #.
  apiKeys: []
  existingSecret: ""
  secretKey: api-keys

# From clients to routers.
tls:
  # A Secret with tls.crt and tls.key. It turns TLS on.
  secretName: ""
  # For `helm test` and the PodMonitor: a name in that certificate (by default
  # SERVICE.NAMESPACE.svc), and the Secret's key for its authority ("" for the system's).
  serverName: ""
  authorityKey: ca.crt
  # Requires client certificates. The Secret's ca.crt signs them, and its tls.crt and tls.key are
  # what `helm test` and the PodMonitor show.
  clientSecretName: ""

# Mutual TLS from routers to workers. Each Secret holds tls.crt, tls.key and ca.crt.
workerTls:
  routerSecretName: ""
  workerSecretName: ""
  # A name in the workers' certificate.
  serverName: sluice-worker

service:
  type: ClusterIP
  httpPort: 8000
  grpcPort: 8001
  annotations: {}
  # Adds SERVICE-headless, for gRPC clients that balance over routers themselves.
  headless: false

# Only this release's routers reach workers' gRPC.
networkPolicy:
  enabled: true
  # The peers that may read workers' metrics. By default all.
  metricsFrom: []

ingress:
  enabled: false
  className: ""
  annotations: {}
  hosts: []
  # Not "/", which would also publish /metrics.
  paths: [/v1, /tokenize, /detokenize]
  tls: []

# Routes of the Gateway API. Each kind is made if it has host names.
gateway:
  enabled: false
  parentRefs: []
  httpHostnames: []
  grpcHostnames: []
  paths: [/v1, /tokenize, /detokenize]

monitoring:
  # The `job` label of this release's series. By default NAMESPACE/SERVICE.
  job: ""
  # These two need the Prometheus Operator, and the labels by which it selects them.
  podMonitor:
    enabled: false
    labels: {}
    interval: 15s
  alerts:
    enabled: false
    labels: {}
    # By alert, as in {SluiceSlowFirstToken: {threshold: 20, for: 30m, severity: info}}
    # or {SluicePreempting: {enabled: false}}.
    overrides: {}
  # A ConfigMap for Grafana's sidecar. One release's serves all.
  dashboards:
    enabled: false
    labels:
      grafana_dashboard: "1"
    annotations: {}
