sluice_library(cpu
  SOURCES attention.cc block_panel.cc cpu_backend.cc isa.cc limits.cc linear.cc packed_weight.cc
          sampler.cc thread_pool.cc
  PUBLIC sluice_kernels)
target_compile_options(sluice_cpu PRIVATE -O3)

# Each source is compiled once for each instruction set. isa.cc chooses among them at run time.
function(sluice_simd source isa table)
  set(target sluice_simd_${isa}_${source})
  add_library(${target} OBJECT simd/${source}.cc)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${target} PRIVATE SLUICE_ISA=${isa} SLUICE_ISA_TABLE=${table})
  target_compile_options(${target} PRIVATE -O3 -fno-math-errno ${ARGN})
  if(SLUICE_SANITIZE)
    # Unrolled, with a check on every access, these take minutes to compile.
    target_compile_options(${target} PRIVATE -O1 -DSLUICE_KEEP_LOOPS)
  endif()
  target_sources(sluice_cpu PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

sluice_simd(kernels portable kPortableKernels)
sluice_simd(integer_kernels portable kPortableIntegerKernels)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c)
  sluice_simd(kernels avx2 kAvx2Kernels ${avx2_flags})
  sluice_simd(integer_kernels avx2 kAvx2IntegerKernels ${avx2_flags})
  sluice_simd(kernels avx512 kAvx512Kernels ${avx2_flags} -mavx512f)
  sluice_simd(integer_kernels vnni kVnniIntegerKernels
    ${avx2_flags} -mavx512f -mavx512bw -mavx512vl -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  sluice_simd(integer_kernels neon_dot kNeonDotIntegerKernels -march=armv8.2-a+dotprod)
endif()
