sluice_test(hub SOURCES hub_test.cc LIBRARIES sluice_hub)
