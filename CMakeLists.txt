cmake_minimum_required(VERSION 3.16)
file(STRINGS include/tilec.h version REGEX "^#define TILEC_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(tilec VERSION ${version} LANGUAGES C
        DESCRIPTION "Compute kernels for NVIDIA, Vulkan, Metal and CPU from one source")
string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)

option(TILEC_INSTALL "Install the libraries, the headers and the command" ${top_level})
option(TILEC_WERROR "Treat warnings as errors" OFF)
option(TILEC_TESTS "Build the C tests" OFF)
option(TILEC_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(TILEC_FUZZ "Build tests/fuzz with libFuzzer, which needs clang and TILEC_SANITIZE" OFF)
set(TILEC_GGML "" CACHE PATH "The source of ggml or llama.cpp, to build a back end for it")
set(TILEC_IDENTITY "" CACHE STRING "A word for the cache's keys, in place of a hash of the sources")

if(top_level)
    set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
    if(NOT CMAKE_BUILD_TYPE)
        set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
    endif()
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# A host project's settings reach this folder too. The compiler needs IEEE arithmetic and its
# files' own static names, and the archive below needs machine code.
set(CMAKE_UNITY_BUILD OFF)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
add_compile_options(-fno-fast-math -ffp-contract=off -fno-lto)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
                    $<$<BOOL:${TILEC_WERROR}>:-Werror>)
if(TILEC_SANITIZE)
    add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
    add_link_options(-fsanitize=address,undefined)
endif()
if(TILEC_FUZZ)
    add_compile_options(-fsanitize=fuzzer-no-link)
endif()

find_package(Threads REQUIRED)

file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS kernels/*.tile kernels/tuning.txt)
add_custom_command(OUTPUT kernels.c
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=kernels.c -P ${PROJECT_SOURCE_DIR}/kernels/embed.cmake
    DEPENDS kernels/embed.cmake ${kernel_sources} VERBATIM)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.c)
file(GLOB_RECURSE core_headers CONFIGURE_DEPENDS src/*.h src/*.def include/*.h)
add_custom_command(OUTPUT identity.c
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=identity.c -DGIVEN=${TILEC_IDENTITY}
            -P ${PROJECT_SOURCE_DIR}/cmake/identity.cmake
    DEPENDS cmake/identity.cmake ${core_sources} ${core_headers} VERBATIM)

file(GLOB_RECURSE operation_sources CONFIGURE_DEPENDS src/ops/*.c)
add_custom_command(OUTPUT operations.c
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=operations.c -P ${PROJECT_SOURCE_DIR}/cmake/operations.cmake
    DEPENDS cmake/operations.cmake ${operation_sources} VERBATIM)

add_library(tilec_objects OBJECT ${core_sources} ${PROJECT_BINARY_DIR}/kernels.c
                                 ${PROJECT_BINARY_DIR}/operations.c ${PROJECT_BINARY_DIR}/identity.c)
target_include_directories(tilec_objects PUBLIC include PRIVATE src)
add_subdirectory(src/emit/c)

# Only the interpreters have loops that gain from -O3, and elsewhere it adds to the library's size.
set(compact_sources ${core_sources})
list(FILTER compact_sources EXCLUDE REGEX "/src/(interp|base)/|/evaluate\\.c$")
set_source_files_properties(${compact_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
# These run once for a variant, in a small share of the time that its assembler or `cc` takes.
list(FILTER compact_sources INCLUDE REGEX "/src/(emit|gpu|cpu|tune|bundle)/")
set_source_files_properties(${compact_sources} PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
include(cmake/baseline.cmake)
set(objects $<TARGET_OBJECTS:tilec_objects> $<TARGET_OBJECTS:tilec_baseline>)

# An archive has no hidden symbols, so ours would clash with the program's. It holds one object in
# which they are local; Apple's linker does that by itself.
if(APPLE)
    list(TRANSFORM CMAKE_OSX_ARCHITECTURES PREPEND "-arch;" OUTPUT_VARIABLE architectures)
    set(linker ${CMAKE_C_COMPILER} ${architectures} -nostdlib) # which tells ld the platform
else()
    set(linker ${CMAKE_LINKER})
    set(localize COMMAND ${CMAKE_OBJCOPY} --localize-hidden tilec.o)
endif()
add_custom_command(OUTPUT tilec.o
    COMMAND ${linker} -r -o tilec.o ${objects} ${localize}
    DEPENDS tilec_objects tilec_baseline ${objects} COMMAND_EXPAND_LISTS VERBATIM)
add_library(tilec_static STATIC ${PROJECT_BINARY_DIR}/tilec.o)
set_target_properties(tilec_static PROPERTIES LINKER_LANGUAGE C)
add_library(tilec_shared SHARED ${objects})
set_target_properties(tilec_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
foreach(library tilec_static tilec_shared)
    set_target_properties(${library} PROPERTIES OUTPUT_NAME tilec)
    target_include_directories(${library} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
    target_link_libraries(${library} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
endforeach()

add_subdirectory(cli)
if(TILEC_GGML)
    add_subdirectory(ggml ggml-tilec)
endif()
include(cmake/package.cmake)
if(NOT top_level)
    return()
endif()

add_subdirectory(python)
if(SKBUILD)
    return()
endif()

add_subdirectory(examples)
add_subdirectory(bench)

if(CMAKE_SYSTEM_NAME STREQUAL Linux AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    add_subdirectory(tests/doubles/metal)
endif()
if(TILEC_TESTS)
    add_subdirectory(tests/c)
    add_subdirectory(tests/runtime/stress)
    if(CMAKE_SYSTEM_NAME STREQUAL Linux)
        add_subdirectory(tests/runtime/failures)
    endif()
endif()
if(TILEC_FUZZ OR (TILEC_TESTS AND CMAKE_SYSTEM_NAME STREQUAL Linux))
    add_subdirectory(tests/fuzz)
endif()
