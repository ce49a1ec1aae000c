sluice_test(router SOURCES router_test.cc LIBRARIES sluice_router)
