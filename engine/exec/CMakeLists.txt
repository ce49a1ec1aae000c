sluice_library(exec SOURCES executor.cc memory_plan.cc PUBLIC sluice_model sluice_schedule)
