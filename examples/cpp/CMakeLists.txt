# Against an installed Sluice: cmake -S examples/cpp -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(sluice_examples CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(sluice 0.1 REQUIRED COMPONENTS engine client)
endif()

add_executable(embed_engine embed_engine.cc)
target_link_libraries(embed_engine PRIVATE sluice::engine)

add_executable(grpc_chat grpc_chat.cc)
target_link_libraries(grpc_chat PRIVATE sluice::client absl::status)
