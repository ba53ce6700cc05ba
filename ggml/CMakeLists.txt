# The back end for llama.cpp: docs/llama-cpp.md. It needs only ggml's headers, since the program
# that loads it has ggml's functions.
find_path(ggml_root src/ggml-backend-impl.h PATHS ${TILEC_GGML} ${TILEC_GGML}/ggml NO_DEFAULT_PATH)
set(root ${ggml_root})
unset(ggml_root CACHE)
if(NOT root)
    message(FATAL_ERROR "TILEC_GGML is '${TILEC_GGML}', which holds no source of ggml")
endif()

file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*)
add_custom_command(OUTPUT embedded.c
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=embedded.c -DGGML=${root}
            -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
    DEPENDS embed.cmake ${kernel_sources} ${root}/include/ggml.h ${root}/CMakeLists.txt VERBATIM)

add_library(ggml-tilec-embedded OBJECT embedded.c)
target_include_directories(ggml-tilec-embedded PUBLIC .)
target_include_directories(ggml-tilec-embedded SYSTEM PUBLIC ${root}/include ${root}/src)
set_target_properties(ggml-tilec-embedded PROPERTIES POSITION_INDEPENDENT_CODE ON)

file(GLOB sources CONFIGURE_DEPENDS *.c ops/*.c fuse/*.c)
add_library(ggml-tilec MODULE ${sources})
target_compile_options(ggml-tilec PRIVATE -Wno-missing-field-initializers)
target_link_libraries(ggml-tilec PRIVATE ggml-tilec-embedded tilec_static Threads::Threads m)
set_target_properties(ggml-tilec PROPERTIES SUFFIX .so LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/ggml)
if(APPLE)
    target_link_options(ggml-tilec PRIVATE -undefined dynamic_lookup)
else()
    target_link_options(ggml-tilec PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
endif()

if(TILEC_BASELINE)
    add_executable(ggml-tilec-bundler EXCLUDE_FROM_ALL bundle/write.c)
    target_link_libraries(ggml-tilec-bundler PRIVATE ggml-tilec-embedded tilec_static)
    target_compile_options(ggml-tilec-bundler PRIVATE -Wno-missing-field-initializers)
    set(bundle ${PROJECT_BINARY_DIR}/ggml/libggml-tilec.so.bundle)
    add_custom_command(OUTPUT ${bundle} COMMAND ggml-tilec-bundler ${bundle} ${TILEC_BASELINE}
        DEPENDS ggml-tilec-bundler COMMENT "Building the back end's kernels for a CPU" VERBATIM)
    add_custom_target(ggml-tilec-bundle DEPENDS ${bundle})
else()
    add_custom_target(ggml-tilec-bundle)
endif()
add_dependencies(ggml-tilec-bundle ggml-tilec)
