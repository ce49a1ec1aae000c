sluice_library(reference SOURCES reference_backend.cc reference_sampler.cc PUBLIC sluice_kernels)
