# GPT-NeoX-20B, quantized at load to LLM.int8(), on one GPU of 24 GB.
# With 40 GB, set maxModelLen to 2048. The model has no chat template, so it serves completions.
worker:
  model: EleutherAI/gpt-neox-20b
  quantization: llm-int8
  device: cuda
  maxModelLen: 1024
  # The weights leave little else.
  extraArgs: [--gpu-memory-utilization=0.95]
  resources:
    requests: {cpu: 4, memory: 16Gi}
modelCache:
  claim: {enabled: true, size: 50Gi, accessMode: ReadWriteOnce}
