sluice_test(chat
  SOURCES chat_template_test.cc jinja_test.cc reference_test.cc
  LIBRARIES sluice_chat)
