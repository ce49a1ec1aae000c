cmake_minimum_required(VERSION 3.25)
project(sluice VERSION 0.1.0 LANGUAGES C CXX)

option(SLUICE_BUILD_TESTS "Build the tests" ON)
option(SLUICE_WERROR "Treat compiler warnings as errors" OFF)
option(SLUICE_FUZZ "Link the fuzzers with libFuzzer, which needs Clang" OFF)
set(SLUICE_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined")

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/xgrammar.cmake)
include(cmake/cuda.cmake)
include(cmake/targets.cmake)

add_subdirectory(proto)
add_subdirectory(kernels)
add_subdirectory(engine)
add_subdirectory(net)
add_subdirectory(worker)
add_subdirectory(router)
add_subdirectory(tools)
add_subdirectory(sdk)
add_subdirectory(examples/cpp)

# All that serving needs.
add_custom_target(programs)
add_dependencies(programs sluice sluice-router sluice-worker)
if(SLUICE_HAS_CUDA)
  add_dependencies(programs sluice_cuda)
endif()

include(cmake/install.cmake)
include(cmake/package.cmake)

if(SLUICE_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
