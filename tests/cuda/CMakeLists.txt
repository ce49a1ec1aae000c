add_subdirectory(emulator)
add_subdirectory(mutants)
add_subdirectory(ptx)

sluice_test(cuda
  SOURCES cuda_backends.cc device_test.cc gpu_engine.cc gpus.cc graph_test.cc invariance_test.cc
          parity_test.cc quantized_paths_test.cc steps_test.cc toy_decoder.cc ../engine/harness.cc
          formats_test.cc collective_test.cc gpu_ranks.cc parallel_test.cc speculation_test.cc
          ../engine/parallel_models.cc ../engine/quantized_model.cc
  LIBRARIES sluice_conformance sluice_engine sluice_self_test)
add_dependencies(cuda_test sluice_cuda_emulated)

sluice_test(nccl_api
  SOURCES nccl_api_test.cc ${PROJECT_SOURCE_DIR}/kernels/cuda/collectives/nccl_api.cc
  LIBRARIES sluice_base ${CMAKE_DL_LIBS})
target_include_directories(nccl_api_test SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
# It finds NCCL where the back end does: beside cuBLASLt, or on the loader's path.
cmake_path(GET CUDA_cublasLt_LIBRARY PARENT_PATH toolkit_libraries)
set_target_properties(nccl_api_test PROPERTIES BUILD_RPATH ${toolkit_libraries})
