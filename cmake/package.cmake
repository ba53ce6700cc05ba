# What other projects get, through add_subdirectory or from an installation: docs/installing.md.

foreach(part static shared command)
    set_target_properties(tilec_${part} PROPERTIES EXPORT_NAME ${part})
endforeach()
add_library(tilec::static ALIAS tilec_static)
add_library(tilec::shared ALIAS tilec_shared)
if(BUILD_SHARED_LIBS)
    add_library(tilec::tilec ALIAS tilec_shared)
else()
    add_library(tilec::tilec ALIAS tilec_static)
endif()
add_executable(tilec::command ALIAS tilec_command)
include(${CMAKE_CURRENT_LIST_DIR}/tilec_bundle.cmake)

if(NOT TILEC_INSTALL)
    if(NOT top_level) # so that a host project builds only what it uses
        set_property(DIRECTORY PROPERTY EXCLUDE_FROM_ALL ON)
    endif()
    return()
endif()

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/tilec)

install(TARGETS tilec_static tilec_shared tilec_command EXPORT tilec
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/ TYPE INCLUDE FILES_MATCHING PATTERN *.h)
install(FILES LICENSE TYPE DOC)

install(EXPORT tilec NAMESPACE tilec:: FILE tilec-targets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(tilec-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/tilec-config.cmake cmake/tilec_bundle.cmake
              ${PROJECT_BINARY_DIR}/tilec-config-version.cmake DESTINATION ${package_folder})

# The paths start from the file's own folder, so the installation can be moved.
file(RELATIVE_PATH pkg_config_to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(TRANSFORM CMAKE_DL_LIBS PREPEND -l OUTPUT_VARIABLE dl_flags)
configure_file(cmake/tilec.pc.in tilec.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/tilec.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
