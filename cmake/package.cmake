# The .deb of `make package`, for the distribution that builds it.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Server for open language models")
set(CPACK_PACKAGE_DESCRIPTION "Sluice serves language models over OpenAI-style HTTP and gRPC.
This package holds the router, the worker, the command line and the C++ libraries.")
set(CPACK_PACKAGE_CONTACT "The Sluice maintainers" CACHE STRING "The .deb's Maintainer field")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
# For find_package(sluice).
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libabsl-dev, libcli11-dev, libcurl4-openssl-dev, libgrpc++-dev, \
libpcre2-dev, libprotobuf-dev, libspdlog-dev, libssl-dev, libutf8proc-dev, libxxhash-dev, \
libyaml-cpp-dev, nlohmann-json3-dev, pkg-config")
if(SLUICE_HAS_CUDA)
  # Else a toolkit that came as packages would make cuBLASLt a dependency, also without a GPU.
  set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/package_optional_cuda.cmake)
  set(CPACK_SLUICE_CUBLAS_MAJOR ${CUDAToolkit_VERSION_MAJOR})
endif()
include(CPack)
