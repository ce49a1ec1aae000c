# The copies keep their paths, so that the copy of a header is found ahead of the original.
set(copies)
foreach(name flash_attention.cu gemm.cu kv_stages.h reduce.h rowwise.cu thin_attention.cu
             tile_attention.h)
  set(source ${PROJECT_SOURCE_DIR}/kernels/cuda/device/${name})
  set(copy ${CMAKE_CURRENT_BINARY_DIR}/kernels/cuda/device/${name})
  add_custom_command(
    OUTPUT ${copy}
    COMMAND ${CMAKE_COMMAND} -D SOURCE=${source} -D COPY=${copy}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/mutate.cmake
    DEPENDS ${source} mutate.cmake
    COMMENT "Breaking a copy of ${name}"
    VERBATIM)
  list(APPEND copies ${copy})
endforeach()
set(kernels ${copies})
list(FILTER kernels INCLUDE REGEX "\\.cu$")
sluice_emulated_kernels(${kernels})

sluice_test(mutants
  SOURCES mutants_test.cc ${copies} $<FILTER:$<TARGET_OBJECTS:sluice_cuda_host>,INCLUDE,/stream\\.cc>
  LIBRARIES sluice_emulator sluice_kernels)
target_include_directories(mutants_test BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
