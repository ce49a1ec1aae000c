# Llama-3.1-405B in FP8 on eight GPUs of 80 GB. The model is gated: first run
#   kubectl create secret generic hub-token --from-literal=token="$HF_TOKEN"
worker:
  model: meta-llama/Llama-3.1-405B-Instruct-FP8
  device: cuda
  tensorParallelSize: 8
  maxModelLen: 131072
  shmSize: 8Gi
  startupTimeoutSeconds: 14400
  resources:
    requests: {cpu: 16, memory: 64Gi}
modelCache:
  claim: {enabled: true, size: 600Gi, accessMode: ReadWriteOnce}
hub:
  existingSecret: hub-token
