sluice_test(text
  SOURCES corpus.cc fast_paths_test.cc gguf_text_test.cc limits_test.cc parity.cc parity_test.cc
          sentencepiece_test.cc streaming_test.cc tokenizer_test.cc
  LIBRARIES sluice_checkpoint sluice_text)

sluice_fuzzer(tokenizer RUNS 4000 SOURCES tokenizer_fuzzer.cc LIBRARIES sluice_text)

# For scripts/benchmark_tokenizer.py.
add_executable(encode_speed EXCLUDE_FROM_ALL encode_speed.cc)
target_link_libraries(encode_speed PRIVATE sluice_checkpoint sluice_text)
set_target_properties(encode_speed PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
