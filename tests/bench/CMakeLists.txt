sluice_test(bench SOURCES bench_test.cc LIBRARIES sluice_bench)
