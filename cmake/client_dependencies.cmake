# What the gRPC stubs link. The installed package includes this file too.

find_package(absl CONFIG REQUIRED)
find_package(Protobuf REQUIRED)

# By hand: pkg-config takes up to a minute to expand gRPC's list of Abseil libraries.
if(NOT TARGET sluice::grpc)
  find_path(GRPC_INCLUDE_DIR grpcpp/grpcpp.h REQUIRED)
  add_library(sluice::grpc INTERFACE IMPORTED)
  target_include_directories(sluice::grpc INTERFACE ${GRPC_INCLUDE_DIR})
  foreach(name grpc++ grpc gpr)
    find_library(${name}_LIBRARY ${name} REQUIRED)
    target_link_libraries(sluice::grpc INTERFACE ${${name}_LIBRARY})
  endforeach()
  target_link_libraries(sluice::grpc INTERFACE absl::cord absl::synchronization)
endif()
