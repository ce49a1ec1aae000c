# The conformance suite. A program that links it instantiates it for its own back ends.
set(conformance_tests
  attention_test.cc fp8_cache_test.cc linear_test.cc model_size_test.cc norm_test.cc
  quantized_test.cc rope_test.cc rowwise_test.cc sample_oracle_test.cc sample_test.cc
  window_test.cc)
add_library(sluice_conformance OBJECT
  attention_harness.cc backend_fixture.cc device.cc encoded_matrix.cc floats.cc product_harness.cc
  product_model.cc ${conformance_tests})
target_link_libraries(sluice_conformance PUBLIC sluice_reference sluice_test_support)
set_source_files_properties(${conformance_tests} PROPERTIES COMPILE_OPTIONS -O0)

sluice_test(kernels SOURCES cpu_backends.cc encoding_test.cc host_collective_test.cc host_test.cc
  LIBRARIES sluice_conformance sluice_cpu)

# The kernels of instruction sets that the processor may lack, on SIMDe's intrinsics.
function(sluice_emulated_simd source isa table)
  set(target sluice_emulated_${isa}_${source})
  add_library(${target} OBJECT ${PROJECT_SOURCE_DIR}/kernels/cpu/simd/${source}.cc)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  target_compile_definitions(${target} PRIVATE
    SLUICE_ISA=emulated_${isa} SLUICE_ISA_TABLE=${table} SLUICE_KEEP_LOOPS ${ARGN})
  target_compile_options(${target} PRIVATE -O1 -fno-math-errno -Wno-psabi -mavx2 -mfma -mf16c
    -include ${CMAKE_CURRENT_SOURCE_DIR}/emulated_intrinsics.h)
  target_sources(kernels_test PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

find_path(SIMDE_INCLUDE_DIR simde/simde-common.h)
if(SIMDE_INCLUDE_DIR AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT SLUICE_SANITIZE)
  sluice_emulated_simd(kernels avx512 kEmulatedAvx512Kernels SLUICE_AVX2 SLUICE_AVX512)
  sluice_emulated_simd(integer_kernels vnni kEmulatedVnniIntegerKernels
    SLUICE_AVX2 SLUICE_AVX512 SLUICE_VNNI)
  sluice_emulated_simd(kernels neon kEmulatedNeonKernels SLUICE_NEON)
  sluice_emulated_simd(integer_kernels neon_dot kEmulatedNeonDotIntegerKernels
    SLUICE_NEON SLUICE_NEON_DOT)
  target_sources(kernels_test PRIVATE emulated_isa_test.cc transcript.cc)
else()
  message(STATUS "AVX-512 and NEON will not be emulated: that takes x86, SIMDe and no sanitizer")
endif()
