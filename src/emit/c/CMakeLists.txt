# The C emitter prints prelude.h at the top of each kernel, from a list of its bytes.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS prelude.h)
file(READ prelude.h digits HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${digits}")
file(GENERATE OUTPUT "${CMAKE_CURRENT_BINARY_DIR}/prelude.inc" CONTENT "${bytes}\n")
target_include_directories(tilec_objects PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
