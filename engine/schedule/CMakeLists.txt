sluice_library(schedule
  SOURCES block_pool.cc prices.cc prompt_lookup.cc request_check.cc scheduler.cc speculator.cc
  PUBLIC sluice_base)
