sluice_test(tool_calls SOURCES answer_parser_test.cc tool_lists_test.cc
  LIBRARIES sluice_schema sluice_tool_calls rapidcheck)
sluice_fuzzer(tool_calls RUNS 3000 SOURCES tool_calls_fuzzer.cc LIBRARIES sluice_tool_calls)
