sluice_test(router SOURCES edge_test.cc router_test.cc LIBRARIES sluice_router sluice_proto)

# Without gRPC, for ThreadSanitizer.
sluice_test(routing
  SOURCES balancer_test.cc discovery_test.cc failover_test.cc fake_cluster.cc fake_worker.cc
          pool_test.cc
  LIBRARIES sluice_routing)

sluice_fuzzer(requests RUNS 20000 SOURCES requests_fuzzer.cc LIBRARIES sluice_requests)
