# Each test_*.c is a cmocka program that sees the library's internals. Any other .c file here is
# shared by all of them. tests/c/test_c.py runs them.
find_path(CMOCKA_INCLUDE cmocka.h)
find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_INCLUDE OR NOT CMOCKA_LIBRARY)
    message(WARNING "cmocka was not found, so the C tests are not built")
    return()
endif()

file(GLOB programs CONFIGURE_DEPENDS test_*.c)
file(GLOB support CONFIGURE_DEPENDS *.c)
list(FILTER support EXCLUDE REGEX "/test_[^/]*$")

foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source} ${support})
    target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
    target_include_directories(${name} SYSTEM PRIVATE ${CMOCKA_INCLUDE})
    # cmocka 2 deprecates assertions whose replacements cmocka 1 lacks.
    target_compile_options(${name} PRIVATE -Wno-deprecated-declarations)
    target_link_libraries(${name} PRIVATE tilec_objects tilec_baseline
                          ${CMOCKA_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS} m)
endforeach()
