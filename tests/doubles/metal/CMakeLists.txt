# The stand-in for Metal: see standin.h. It switches stacks, so it is never sanitized.
set(TILEC_METAL_CACHE ${PROJECT_BINARY_DIR}/metal-cache CACHE PATH "For the stand-in's compiled MSL")

file(GLOB standin_sources CONFIGURE_DEPENDS shader*.c standin*.c)
add_library(metal-standin MODULE ${standin_sources})
target_include_directories(metal-standin PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(metal-standin PRIVATE SHADER_CACHE="${TILEC_METAL_CACHE}"
                           SHADER_INCLUDE="${CMAKE_CURRENT_SOURCE_DIR}/include")
target_compile_options(metal-standin PRIVATE -O2 -fno-sanitize=all)
target_link_options(metal-standin PRIVATE -fno-sanitize=all)
target_link_libraries(metal-standin PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
set_target_properties(metal-standin PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
if(NOT TILEC_TESTS)
    set_target_properties(metal-standin PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
