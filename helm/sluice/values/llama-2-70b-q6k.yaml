# Llama-2-70B in Q6_K on one GPU of 80 GB.
worker:
  model: TheBloke/Llama-2-70B-Chat-GGUF:Q6_K
  device: cuda
  maxModelLen: 4096
  resources:
    requests: {cpu: 4, memory: 16Gi}
modelCache:
  claim: {enabled: true, size: 70Gi, accessMode: ReadWriteOnce}
