# Each test_*.c is a program that sees the library's internals. Any other .c file here is shared by
# all of them. test_c.py runs them.
file(GLOB programs CONFIGURE_DEPENDS test_*.c)
file(GLOB support CONFIGURE_DEPENDS *.c)
list(FILTER support EXCLUDE REGEX "/test_[^/]*$")

add_library(test_support OBJECT ${support})
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC tilec_objects Threads::Threads ${CMAKE_DL_LIBS} m)

foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support tilec_objects tilec_baseline)
endforeach()
