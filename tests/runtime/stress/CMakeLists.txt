# Built on demand by tests/runtime/test_stress.py. Only the files whose state threads share are compiled
# again for ThreadSanitizer: a compilation has all its state to itself.
set(shared_state "/src/(runtime/|driver/(cache|cpu|cuda|host|tool|vulkan)|ops/core/(function|library))")
set(sources ${core_sources})
list(FILTER sources INCLUDE REGEX ${shared_state})
add_executable(stress EXCLUDE_FROM_ALL stress.c ${sources})
add_dependencies(stress tilec_objects)
set_target_properties(stress PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # or each is linted twice
target_include_directories(stress PRIVATE $<TARGET_PROPERTY:tilec_objects,INCLUDE_DIRECTORIES>)
target_compile_options(stress PRIVATE -fsanitize=thread -O0 -g1)
target_link_options(stress PRIVATE -fsanitize=thread)
target_link_libraries(stress PRIVATE
    "$<FILTER:$<TARGET_OBJECTS:tilec_objects>,EXCLUDE,${shared_state}>"
    tilec_baseline Threads::Threads ${CMAKE_DL_LIBS} m)
