# The host code and the list of kernels also make up the emulated library of the tests.
set(kernels expand flash_attention float_gemm gemm general_attention join packed_gemm quantize
            rope rowwise sample thin_attention)
list(TRANSFORM kernels REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/device/\\0.cu")
set_property(GLOBAL PROPERTY SLUICE_CUDA_KERNELS ${kernels})

add_library(sluice_cuda_host OBJECT
  attention_plan.cc blas.cc cuda_backend.cc decode_graphs.cc device_batch.cc library.cc memory.cc
  parts.cc products.cc quantized_products.cc rates.cc repack.cc sampler.cc staging.cc
  storage.cc stream.cc collectives/connect.cc collectives/nccl_collective.cc collectives/nccl_group.cc
  collectives/rank.cc collectives/shared_gpu_collective.cc collectives/trial.cc)
target_link_libraries(sluice_cuda_host PUBLIC sluice_kernels)
target_include_directories(sluice_cuda_host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_options(sluice_cuda_host INTERFACE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
list(GET SLUICE_CUDA_ARCHITECTURES 0 oldest)
list(GET SLUICE_CUDA_ARCHITECTURES -1 newest)
set_source_files_properties(library.cc stream.cc PROPERTIES
  COMPILE_DEFINITIONS "SLUICE_OLDEST_CAPABILITY=${oldest};SLUICE_NEWEST_CAPABILITY=${newest}")
set_target_properties(sluice_cuda_host sluice_kernels PROPERTIES
  POSITION_INDEPENDENT_CODE ON)

sluice_cuda_objects(objects ${kernels})
add_library(sluice_cuda MODULE ${objects} collectives/nccl_api.cc)
target_link_libraries(sluice_cuda PRIVATE sluice_cuda_host CUDA::cudart_static CUDA::cublasLt
  ${CMAKE_DL_LIBS})
