set(generated_dir ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_dir})
set(generated_sources)

foreach(name grpc/health/v1/health sluice/v1/admin sluice/v1/inference sluice/v1/worker)
  set(proto ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto)
  set(stem ${generated_dir}/${name})
  add_custom_command(
    OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated_dir}
            --grpc_out=${generated_dir} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${proto}
    DEPENDS ${proto})
  list(APPEND generated_sources ${stem}.pb.cc ${stem}.grpc.pb.cc)
endforeach()
# gRPC implements the health service itself.
list(FILTER generated_sources EXCLUDE REGEX "health\\.grpc")

sluice_library(stubs SOURCES ${generated_sources} PUBLIC sluice::grpc protobuf::libprotobuf)
target_include_directories(sluice_stubs SYSTEM PUBLIC $<BUILD_INTERFACE:${generated_dir}>)
target_compile_options(sluice_stubs PRIVATE -O1)
target_compile_features(sluice_stubs INTERFACE cxx_std_17)
add_library(sluice::client ALIAS sluice_stubs)

sluice_library(proto
  SOURCES exposure.cc tls.cc transport.cc
  PUBLIC sluice_base sluice_stubs
  PRIVATE ${GRPC_REFLECTION_LIBRARY} OpenSSL::SSL)
