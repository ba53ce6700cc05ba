# The back end for llama.cpp: docs/llama-cpp.md. It needs only ggml's headers, since the program
# that loads it has ggml's functions.
find_path(ggml_root src/ggml-backend-impl.h PATHS ${TILEC_GGML} ${TILEC_GGML}/ggml NO_DEFAULT_PATH)
set(root ${ggml_root})
unset(ggml_root CACHE)
if(NOT root)
    message(FATAL_ERROR "TILEC_GGML is '${TILEC_GGML}', which holds no source of ggml")
endif()

file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.tile)
add_custom_command(OUTPUT embedded.c
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=embedded.c -DGGML=${root}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
    DEPENDS embed.cmake ${kernel_sources} ${root}/include/ggml.h ${root}/CMakeLists.txt VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS *.c ops/*.c fuse/*.c)
add_library(ggml-tilec MODULE ${sources} embedded.c)
target_include_directories(ggml-tilec PRIVATE .)
target_include_directories(ggml-tilec SYSTEM PRIVATE ${root}/include ${root}/src)
target_compile_options(ggml-tilec PRIVATE -Wno-missing-field-initializers)
target_link_libraries(ggml-tilec PRIVATE tilec_static Threads::Threads m)
set_target_properties(ggml-tilec PROPERTIES SUFFIX .so LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/ggml)
if(APPLE)
    target_link_options(ggml-tilec PRIVATE -undefined dynamic_lookup)
else()
    target_link_options(ggml-tilec PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
endif()
