sluice_library(cpu
  SOURCES attention.cc cpu_backend.cc isa.cc limits.cc linear.cc packed_weight.cc sampler.cc
          thread_pool.cc
  PUBLIC sluice_kernels)
target_compile_options(sluice_cpu PRIVATE -O3)

# One source, compiled once for each instruction set. isa.cc chooses among them at run time.
function(sluice_simd_kernels isa table)
  add_library(sluice_simd_${isa} OBJECT simd/kernels.cc)
  target_include_directories(sluice_simd_${isa} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(sluice_simd_${isa} PRIVATE SLUICE_ISA=${isa} SLUICE_ISA_TABLE=${table})
  target_compile_options(sluice_simd_${isa} PRIVATE -O3 -fno-math-errno ${ARGN})
  target_sources(sluice_cpu PRIVATE $<TARGET_OBJECTS:sluice_simd_${isa}>)
endfunction()

sluice_simd_kernels(portable kPortableKernels)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  sluice_simd_kernels(avx2 kAvx2Kernels -mavx2 -mfma -mf16c)
  sluice_simd_kernels(avx512 kAvx512Kernels -mavx512f -mavx2 -mfma -mf16c)
endif()
