# System libraries. scripts/setup.sh lists the packages that provide them.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf REQUIRED)
find_package(Boost 1.74 CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(prometheus_core REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(prometheus_pull REQUIRED IMPORTED_TARGET prometheus-cpp-pull)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(yaml_cpp REQUIRED IMPORTED_TARGET yaml-cpp)

# By hand: pkg-config takes up to a minute to expand gRPC's list of Abseil libraries.
find_path(GRPC_INCLUDE_DIR grpcpp/grpcpp.h REQUIRED)
add_library(grpc_libraries INTERFACE)
target_include_directories(grpc_libraries SYSTEM INTERFACE ${GRPC_INCLUDE_DIR})
foreach(name grpc++ grpc gpr)
  find_library(${name}_LIBRARY ${name} REQUIRED)
  target_link_libraries(grpc_libraries INTERFACE ${${name}_LIBRARY})
endforeach()
target_link_libraries(grpc_libraries INTERFACE absl::cord absl::synchronization)
find_library(GRPC_REFLECTION_LIBRARY grpc++_reflection REQUIRED)
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto REQUIRED NO_CMAKE_FIND_ROOT_PATH
          PATHS /usr/share/grpc-proto /usr/local/share/grpc-proto)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
