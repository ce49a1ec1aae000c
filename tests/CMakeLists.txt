find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)
include(GoogleTest)

sluice_library(test_support SOURCES support/caps.cc support/test_files.cc
  PUBLIC sluice_base GTest::gmock)
if(SLUICE_SANITIZE)
  target_compile_definitions(sluice_test_support PRIVATE SLUICE_SANITIZED)
endif()
target_compile_definitions(sluice_test_support PRIVATE SLUICE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_subdirectory(fuzz)
foreach(folder base bench chat checkpoint cli engine grammar hub kernels large load plan router sdk text tools worker)
  add_subdirectory(${folder})
endforeach()
if(SLUICE_HAS_CUDA)
  add_subdirectory(cuda)
  add_subdirectory(gpu_check)
endif()
