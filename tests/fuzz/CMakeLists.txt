# A program for each parser. With TILEC_FUZZ it is a fuzzer, and otherwise it runs the files that it
# is given. docs/testing.md describes both.
add_library(fuzz_support OBJECT fuzz.c)
target_include_directories(fuzz_support PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fuzz_support PUBLIC tilec_objects Threads::Threads ${CMAKE_DL_LIBS} m)
if(TILEC_FUZZ)
    target_link_options(fuzz_support INTERFACE -fsanitize=fuzzer)
else()
    target_sources(fuzz_support PRIVATE replay.c)
endif()

add_custom_target(fuzzers)
add_dependencies(fuzzers tilec_command) # which makes the seeds of bundles
foreach(name source npy vectors bundle tuning cache)
    add_executable(fuzz_${name} ${name}.c)
    add_dependencies(fuzzers fuzz_${name})
    target_link_libraries(fuzz_${name} PRIVATE fuzz_support tilec_objects tilec_baseline)
endforeach()

# The command's readers, with command.c in the place of some of the C library.
set(readers array files npy report safetensors vectors)
list(TRANSFORM readers REPLACE ".+" "${PROJECT_SOURCE_DIR}/cli/\\0.c")
set(replaced _Exit calloc free fopen fclose mmap munmap madvise)
list(TRANSFORM replaced REPLACE "_?(.+)" "\\0=command_\\1")
add_library(fuzz_readers OBJECT ${readers})
target_compile_definitions(fuzz_readers PRIVATE ${replaced} fail=command_fail) # the library has one
target_include_directories(fuzz_readers PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(fuzz_readers PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # or each is linted twice
foreach(name npy vectors)
    target_sources(fuzz_${name} PRIVATE command.c $<TARGET_OBJECTS:fuzz_readers>)
endforeach()
