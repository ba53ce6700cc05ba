file(GLOB command_sources CONFIGURE_DEPENDS *.c)
add_executable(tilec_command ${command_sources})
target_link_libraries(tilec_command PRIVATE tilec_static m)
set_target_properties(tilec_command PROPERTIES OUTPUT_NAME tilec
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
