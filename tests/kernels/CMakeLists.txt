sluice_test(kernels
  SOURCES attention_test.cc backend_fixture.cc dense_test.cc host_test.cc sample_test.cc
  LIBRARIES sluice_cpu sluice_reference)
