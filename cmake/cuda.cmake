# Finds the CUDA toolkit and sets SLUICE_HAS_CUDA. nvcc runs as a custom command: CMake's own CUDA
# language needs a CMake as new as the toolkit, and the emulator compiles the same files as C++.

set(SLUICE_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
set(SLUICE_CUDA_ARCHITECTURES "80;90" CACHE STRING "Machine code to build; the last also as PTX")
set(SLUICE_MINIMUM_CUDA 12.2)

# As on the CPU, contraction would let two kernels round one expression differently.
set(SLUICE_NVCC_FLAGS -std=c++20 -O3 -DNDEBUG --fmad=false --expt-relaxed-constexpr
    -ccbin ${CMAKE_CXX_COMPILER} -Xcompiler=-fPIC,-fvisibility=hidden
    -Xfatbin=-compress-all -Xptxas=--warn-on-spills -I${PROJECT_SOURCE_DIR})
if(SLUICE_WERROR)
  list(APPEND SLUICE_NVCC_FLAGS --Werror=all-warnings)
endif()
foreach(arch ${SLUICE_CUDA_ARCHITECTURES})
  list(APPEND SLUICE_NVCC_FLAGS -gencode=arch=compute_${arch},code=sm_${arch})
endforeach()
list(GET SLUICE_CUDA_ARCHITECTURES -1 arch)
list(APPEND SLUICE_NVCC_FLAGS -gencode=arch=compute_${arch},code=compute_${arch})

# Drops what FindCUDAToolkit has cached, so that it searches again.
function(sluice_forget_toolkit)
  get_cmake_property(names CACHE_VARIABLES)
  list(FILTER names INCLUDE REGEX "^CUDA(Toolkit)?_")
  list(REMOVE_ITEM names CUDAToolkit_ROOT)
  foreach(name ${names})
    unset(${name} CACHE)
  endforeach()
endfunction()

# Sets VARIABLE to why the toolkit that was found cannot build the back end here, or to nothing.
function(sluice_check_toolkit variable)
  set(${variable} "" PARENT_SCOPE)
  if(NOT CUDAToolkit_FOUND)
    set(${variable} "no CUDA toolkit ${SLUICE_MINIMUM_CUDA} or later was found. \
\"scripts/setup.sh cuda\" installs one into build/." PARENT_SCOPE)
    return()
  endif()
  if(NOT TARGET CUDA::cublasLt OR NOT TARGET CUDA::cudart_static)
    set(${variable} "the toolkit in ${CUDAToolkit_BIN_DIR} lacks cuBLASLt or the static runtime."
        PARENT_SCOPE)
    return()
  endif()
  set(command ${CUDAToolkit_NVCC_EXECUTABLE} ${SLUICE_NVCC_FLAGS})
  set(trial "${CUDAToolkit_VERSION} ${CMAKE_CXX_COMPILER_VERSION} ${command}")
  if(trial STREQUAL SLUICE_PASSED_NVCC_TRIAL)
    return()
  endif()
  set(source ${PROJECT_BINARY_DIR}/CMakeFiles/nvcc_trial.cu)
  file(WRITE ${source} "#include <cublasLt.h>\n#include <string>\n__global__ void Trial() {}\n")
  execute_process(COMMAND ${command} -c ${source} -o ${source}.o
                  RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(failed)
    string(SUBSTRING "${output}" 0 1000 output)
    set(${variable} "nvcc ${CUDAToolkit_VERSION} does not compile with ${CMAKE_CXX_COMPILER} \
${CMAKE_CXX_COMPILER_VERSION}:\n${output}" PARENT_SCOPE)
    return()
  endif()
  set(SLUICE_PASSED_NVCC_TRIAL "${trial}" CACHE INTERNAL "")
endfunction()

set(SLUICE_HAS_CUDA OFF)
if(SLUICE_CUDA)
  if(NOT EXISTS "${CUDAToolkit_NVCC_EXECUTABLE}")
    sluice_forget_toolkit()
    # FindCUDAToolkit would stop at an old nvcc on PATH, and does not know of scripts/setup.sh's.
    execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/find_nvcc.sh
                    OUTPUT_VARIABLE nvcc OUTPUT_STRIP_TRAILING_WHITESPACE)
    if(nvcc AND NOT CUDAToolkit_ROOT)
      set(CUDAToolkit_NVCC_EXECUTABLE ${nvcc} CACHE FILEPATH "The CUDA compiler")
    endif()
  endif()
  # For projects that require 3.25, Debian 12's CMake fails on a toolkit that has no nvToolsExt.
  set(our_minimum ${CMAKE_MINIMUM_REQUIRED_VERSION})
  set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
  find_package(CUDAToolkit ${SLUICE_MINIMUM_CUDA} QUIET)
  set(CMAKE_MINIMUM_REQUIRED_VERSION ${our_minimum})
  sluice_check_toolkit(obstacle)
  if(obstacle STREQUAL "")
    set(SLUICE_HAS_CUDA ON)
    # A quarter smaller. CUDA 12's oldest drivers could not read it.
    if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 13)
      list(APPEND SLUICE_NVCC_FLAGS --compress-mode=size)
    endif()
    message(STATUS "Building the CUDA back end with toolkit ${CUDAToolkit_VERSION}")
  else()
    sluice_forget_toolkit()
    if(NOT SLUICE_CUDA STREQUAL "AUTO")
      message(FATAL_ERROR "SLUICE_CUDA is on, but ${obstacle}")
    endif()
    message(NOTICE "Building for the CPU only: ${obstacle}")
  endif()
endif()

# sluice_cuda_objects(VARIABLE SOURCES...) compiles .cu files, and lists the objects in VARIABLE.
function(sluice_cuda_objects variable)
  set(objects)
  foreach(source ${ARGN})
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source FILENAME name)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${SLUICE_NVCC_FLAGS} -MD -MF ${object}.d
              -c ${source} -o ${object}
      DEPENDS ${source}
      DEPFILE ${object}.d
      COMMENT "Building CUDA object ${name}.o"
      VERBATIM)
    list(APPEND objects ${object})
  endforeach()
  set(${variable} ${objects} PARENT_SCOPE)
endfunction()
