sluice_library(kernels SOURCES dtype.cc host_memory.cc PUBLIC sluice_base)
add_subdirectory(reference)
add_subdirectory(cpu)
