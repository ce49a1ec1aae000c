sluice_library(model
  SOURCES config_reader.cc decoder.cc layer_range.cc llama.cc model_config.cc model_spec.cc rope.cc
          weight_loader.cc
  PUBLIC sluice_checkpoint
  PRIVATE PkgConfig::xxhash)
