# tilec_bundle(<name> KERNELS <what>... TARGETS <architecture>...
#              [SETTINGS <NAME=VALUE or option>...] [TUNING <file>])
#
# Makes the static library <name>, which holds a bundle. What links with it can include <name>.h.
# docs/bundles.md has the rest.

function(tilec_bundle name)
    cmake_parse_arguments(PARSE_ARGV 1 given "" TUNING "KERNELS;TARGETS;SETTINGS")
    if(given_UNPARSED_ARGUMENTS OR NOT given_KERNELS OR NOT given_TARGETS)
        message(FATAL_ERROR "tilec_bundle needs a name, KERNELS and TARGETS")
    endif()
    list(JOIN given_TARGETS , targets)
    if(given_TUNING)
        list(APPEND given_SETTINGS --tuning ${given_TUNING})
    endif()
    set(command tilec::command)
    if(TILEC_COMMAND)
        set(command ${TILEC_COMMAND})
    endif()

    # Only tilec knows what the kernels import, so it runs in every build. It is quick once its
    # cache is warm, and leaves files that do not change as they are.
    set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}_bundle)
    add_custom_target(${name}_bundle
        COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
        COMMAND ${command} build ${given_KERNELS} --target ${targets} ${given_SETTINGS}
                -o ${folder}/${name}.bundle --embed
        BYPRODUCTS ${folder}/${name}.bundle ${folder}/${name}.h ${folder}/${name}.c
        WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM)

    add_library(${name} STATIC ${folder}/${name}.c)
    add_dependencies(${name} ${name}_bundle)
    set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
    if(NOT C IN_LIST languages)
        set_source_files_properties(${folder}/${name}.c PROPERTIES LANGUAGE CXX)
    endif()
    target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${folder}>)
    target_link_libraries(${name} PUBLIC tilec::tilec)
endfunction()
