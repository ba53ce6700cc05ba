# The Python package. A wheel gets it by installation. Any other build that finds Python's headers
# leaves it in build/python, as the extension among links to the sources and the command.

if(SKBUILD)
    find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
elseif(NOT CMAKE_CROSSCOMPILING)
    find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
endif()
if(NOT Python_FOUND OR NOT Python_SOABI MATCHES "^cpython-[0-9]+d?(-|$)")
    if(SKBUILD)
        message(FATAL_ERROR "tilec needs the stable ABI of CPython, with its GIL")
    endif()
    return()
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/tilec)
file(GLOB extension_sources CONFIGURE_DEPENDS core/*.c)
add_library(tilec_python MODULE ${extension_sources})
target_compile_definitions(tilec_python PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(tilec_python PRIVATE tilec_static Python::Module)
set_target_properties(tilec_python PROPERTIES PREFIX "" OUTPUT_NAME _core SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package})
if(NOT APPLE) # so that its calls cannot bind to another libtilec in the process
    target_link_options(tilec_python PRIVATE LINKER:--exclude-libs,ALL)
endif()

if(SKBUILD)
    install(TARGETS tilec_python tilec_command DESTINATION tilec COMPONENT python)
    return()
endif()

file(GLOB package_sources CONFIGURE_DEPENDS tilec/*.py)
file(MAKE_DIRECTORY ${package})
foreach(source ${package_sources} ${PROJECT_BINARY_DIR}/tilec)
    get_filename_component(name ${source} NAME)
    file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()
