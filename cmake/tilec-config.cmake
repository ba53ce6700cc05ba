# What find_package(tilec) reads. It gives the same targets as add_subdirectory does.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/tilec-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/tilec_bundle.cmake)

if(NOT TARGET tilec::tilec)
    add_library(tilec::tilec INTERFACE IMPORTED)
    if(BUILD_SHARED_LIBS)
        target_link_libraries(tilec::tilec INTERFACE tilec::shared)
    else()
        target_link_libraries(tilec::tilec INTERFACE tilec::static)
    endif()
endif()
