# Llama-2-70B in 16 bits on two GPUs of 80 GB. The model is gated: first run
#   kubectl create secret generic hub-token --from-literal=token="$HF_TOKEN"
worker:
  model: meta-llama/Llama-2-70b-chat-hf
  device: cuda
  tensorParallelSize: 2
  maxModelLen: 4096
  startupTimeoutSeconds: 7200
  resources:
    requests: {cpu: 8, memory: 32Gi}
modelCache:
  claim: {enabled: true, size: 160Gi, accessMode: ReadWriteOnce}
hub:
  existingSecret: hub-token
