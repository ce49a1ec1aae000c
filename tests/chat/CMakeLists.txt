sluice_test(chat
  SOURCES chat_template_test.cc jinja_test.cc llama2_test.cc reference_test.cc
  LIBRARIES sluice_chat sluice_checkpoint sluice_text)

sluice_fuzzer(jinja RUNS 20000 SOURCES jinja_fuzzer.cc LIBRARIES sluice_chat sluice_text)
