# A small model on two CPU workers, so that one can be deleted during a stream.
router:
  replicas: 1
worker:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  servedModelNames: [smol]
  replicas: 2
  maxModelLen: 4096
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {cpu: 2, memory: 2Gi}
