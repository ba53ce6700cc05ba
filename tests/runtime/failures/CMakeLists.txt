# The linker sends the library's calls of each function that injection.c wraps through that file.
file(STRINGS injection.c wrappers REGEX "^WRAP")
list(TRANSFORM wrappers REPLACE "^[A-Z_]+\\([^,]+, ([a-z_]+),.*" "LINKER:--wrap=\\1")
list(FILTER wrappers INCLUDE REGEX "^LINKER:")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS injection.c)

add_executable(sweep sweep.c scenarios.c injection.c)
target_compile_options(sweep PRIVATE -O0)
target_link_options(sweep PRIVATE ${wrappers})
target_link_libraries(sweep PRIVATE tilec_objects tilec_baseline Threads::Threads ${CMAKE_DL_LIBS} m)

add_library(failing-disk MODULE disk.c)
target_compile_options(failing-disk PRIVATE -fno-sanitize=all)
target_link_options(failing-disk PRIVATE -fno-sanitize=all)
