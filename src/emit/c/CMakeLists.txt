# The C emitter prints prelude.h and words.h at the top of each kernel, from a list of their bytes.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS prelude.h words.h)
file(READ prelude.h first HEX)
file(READ words.h second HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes "${first}${second}")
file(GENERATE OUTPUT "${CMAKE_CURRENT_BINARY_DIR}/prelude.inc" CONTENT "${bytes}\n")
target_include_directories(tilec_objects PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
