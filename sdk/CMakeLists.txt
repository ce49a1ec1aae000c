sluice_library(sdk SOURCES model.cc PUBLIC absl::statusor PRIVATE sluice_engine sluice_hub sluice_text)
target_include_directories(sluice_sdk PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
target_compile_features(sluice_sdk INTERFACE cxx_std_17)
add_library(sluice::engine ALIAS sluice_sdk)
