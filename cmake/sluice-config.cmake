# find_package(sluice) gives sluice::engine and sluice::client, or the COMPONENTS that it names.
# The other imported targets are their parts, and may change.

cmake_policy(PUSH)
cmake_policy(VERSION 3.25)
if(NOT sluice_FIND_COMPONENTS)
  set(sluice_FIND_COMPONENTS engine client)
endif()
foreach(sluice_component IN LISTS sluice_FIND_COMPONENTS)
  if(EXISTS "${CMAKE_CURRENT_LIST_DIR}/${sluice_component}_targets.cmake")
    include("${CMAKE_CURRENT_LIST_DIR}/${sluice_component}_dependencies.cmake")
    include("${CMAKE_CURRENT_LIST_DIR}/${sluice_component}_targets.cmake")
    set(sluice_${sluice_component}_FOUND TRUE)
  elseif(sluice_FIND_REQUIRED_${sluice_component})
    set(sluice_FOUND FALSE)
    set(sluice_NOT_FOUND_MESSAGE
        "There is no component \"${sluice_component}\". Sluice has engine and client.")
  endif()
endforeach()
cmake_policy(POP)
