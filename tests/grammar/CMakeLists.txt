sluice_test(grammar
  SOURCES compiler_test.cc constrained_engine_test.cc limits_test.cc matcher_test.cc matching.cc
          schema_test.cc ../engine/harness.cc
  LIBRARIES sluice_cpu sluice_engine sluice_grammar sluice_schema)
sluice_fuzzer(grammar RUNS 4000 SOURCES grammar_fuzzer.cc
  LIBRARIES sluice_grammar sluice_schema PkgConfig::pcre2)

# For scripts/benchmark_grammar.py.
add_executable(mask_speed mask_speed.cc)
target_link_libraries(mask_speed PRIVATE sluice_grammar)
set_target_properties(mask_speed PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
