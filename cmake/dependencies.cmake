# System libraries. scripts/setup.sh lists the packages that provide them.

include(cmake/engine_dependencies.cmake)
include(cmake/client_dependencies.cmake)

find_package(Boost 1.74 CONFIG REQUIRED)
pkg_check_modules(prometheus_core REQUIRED IMPORTED_TARGET prometheus-cpp-core)
find_library(GRPC_REFLECTION_LIBRARY grpc++_reflection REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
