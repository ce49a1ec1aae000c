sluice_test(checkpoint
  SOURCES dummy_test.cc gguf_config_test.cc gguf_names_test.cc gguf_test.cc limits_test.cc
          saved_files_test.cc scaled_rows_test.cc tensors.cc torch_file_test.cc
  LIBRARIES sluice_model)

sluice_library(checkpoint_fuzzing SOURCES fuzzing.cc PUBLIC sluice_model sluice_test_support)
if(SLUICE_FUZZ)
  target_compile_options(sluice_checkpoint_fuzzing PRIVATE -fno-sanitize=fuzzer-no-link)
endif()
sluice_fuzzer(gguf RUNS 3000 SOURCES gguf_fuzzer.cc LIBRARIES sluice_checkpoint_fuzzing sluice_text)
sluice_fuzzer(safetensors RUNS 3000 SOURCES safetensors_fuzzer.cc LIBRARIES sluice_checkpoint_fuzzing)
sluice_fuzzer(torch RUNS 3000 SOURCES torch_fuzzer.cc LIBRARIES sluice_checkpoint_fuzzing)
