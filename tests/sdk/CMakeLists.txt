sluice_test(sdk SOURCES model_test.cc LIBRARIES sluice::engine)
