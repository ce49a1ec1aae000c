sluice_library(schedule SOURCES block_pool.cc scheduler.cc PUBLIC sluice_base)
