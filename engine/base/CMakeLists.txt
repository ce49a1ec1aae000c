sluice_library(base
  SOURCES affinity.cc barrier.cc check.cc config_file.cc files.cc flags.cc flags_translator.cc json.cc
          log.cc machine.cc one_line.cc sampling_params.cc sha256.cc signals.cc suggestion.cc
          text_file.cc
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::flat_hash_map
         absl::flat_hash_set absl::cleanup absl::function_ref nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE CLI11::CLI11 OpenSSL::Crypto PkgConfig::yaml_cpp spdlog::spdlog)
set_source_files_properties(flags.cc PROPERTIES
  COMPILE_DEFINITIONS SLUICE_VERSION="${PROJECT_VERSION}" COMPILE_OPTIONS -Os)
# The CUDA library links a few of its functions.
set_target_properties(sluice_base PROPERTIES POSITION_INDEPENDENT_CODE ON)
