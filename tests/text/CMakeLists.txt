sluice_test(text
  SOURCES corpus.cc parity_test.cc streaming_test.cc tokenizer_test.cc
  LIBRARIES sluice_text)
