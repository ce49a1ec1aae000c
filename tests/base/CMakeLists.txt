sluice_test(base SOURCES base_test.cc flags_test.cc LIBRARIES sluice_base)
