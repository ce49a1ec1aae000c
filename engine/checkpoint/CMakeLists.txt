sluice_library(checkpoint
  SOURCES dummy_checkpoint.cc safetensors.cc text_files.cc
  PUBLIC sluice_kernels
  PRIVATE sluice_text)
