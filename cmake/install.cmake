# What `cmake --install` puts under a prefix. The images take single components.

include(CMakePackageConfigHelpers)

install(TARGETS sluice-router DESTINATION bin COMPONENT router)
install(TARGETS sluice sluice-worker DESTINATION bin COMPONENT worker)
if(SLUICE_HAS_CUDA)
  # The programs look for it in ../lib, whatever the distribution calls its folder of libraries.
  set_target_properties(sluice_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS sluice_cuda DESTINATION lib COMPONENT worker)
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME extras)
install(DIRECTORY proto/sluice DESTINATION share/sluice/proto)
install(FILES LICENSE README.md DESTINATION share/doc/sluice)
install(FILES LICENSE DESTINATION share/doc/sluice RENAME copyright)
install(FILES ${xgrammar_SOURCE_DIR}/NOTICE DESTINATION share/doc/sluice RENAME NOTICE.xgrammar)
install(DIRECTORY docs examples helm DESTINATION share/doc/sluice PATTERN __pycache__ EXCLUDE)
install(DIRECTORY proto/sluice DESTINATION share/doc/sluice/proto)  # The manual links to them.
install(FILES deploy/sluice.service DESTINATION lib/systemd/system)
foreach(program sluice sluice-router sluice-worker)
  install(FILES deploy/completion.bash DESTINATION share/bash-completion/completions
          RENAME ${program})
endforeach()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)
set(engine_parts sdk base checkpoint cpu engine exec hub kernels model reference schedule self_test text)
list(TRANSFORM engine_parts PREPEND sluice_)
set_target_properties(sluice_sdk PROPERTIES EXPORT_NAME engine)
set_target_properties(sluice_stubs PROPERTIES EXPORT_NAME client)
install(TARGETS ${engine_parts} EXPORT engine_targets DESTINATION lib/sluice INCLUDES DESTINATION include)
install(TARGETS sluice_stubs EXPORT client_targets DESTINATION lib/sluice INCLUDES DESTINATION include)
install(DIRECTORY sdk/include/ DESTINATION include)
install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/sluice DESTINATION include
        FILES_MATCHING REGEX "/(admin|inference)[^/]*\\.h$")

write_basic_package_version_file(sluice-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/sluice-config.cmake ${PROJECT_BINARY_DIR}/sluice-config-version.cmake
        DESTINATION lib/cmake/sluice)
foreach(component engine client)
  install(EXPORT ${component}_targets NAMESPACE sluice:: DESTINATION lib/cmake/sluice)
  install(FILES cmake/${component}_dependencies.cmake DESTINATION lib/cmake/sluice)
endforeach()

add_custom_target(installed)
add_dependencies(installed programs sluice_sdk)
