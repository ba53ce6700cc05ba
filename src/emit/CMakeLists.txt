# The C emitter prints c_prelude.h at the top of each kernel, from a list of its bytes.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS c_prelude.h)
file(READ c_prelude.h digits HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
file(GENERATE OUTPUT "${CMAKE_CURRENT_BINARY_DIR}/c_prelude.inc" CONTENT "${bytes}\n")
target_include_directories(tilec_objects PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
