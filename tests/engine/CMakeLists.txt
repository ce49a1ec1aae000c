sluice_test(schedule
  SOURCES block_pool_test.cc scheduler_property_test.cc scheduler_test.cc
          scheduler_timing_test.cc toy_executor.cc
  LIBRARIES sluice_schedule rapidcheck)

sluice_test(engine
  SOURCES engine_test.cc families_config_test.cc families_test.cc
          harness.cc loading_test.cc memory_plan_test.cc not_finite_test.cc parity_test.cc
          formats_test.cc quantization_config_test.cc quantized_model.cc
          same_bits_test.cc self_test_test.cc speculation_test.cc steps_in_flight_test.cc
          parallel_models.cc parallel_test.cc rank_faults_test.cc shard_plan_test.cc
  LIBRARIES sluice_engine sluice_cpu sluice_reference sluice_self_test)
