# Writes build_identity, a hash of the library's sources: cmake -DOUTPUT=FILE -P identity.cmake
# A GIVEN one stands in for it.
set(identity ${GIVEN})
if(NOT identity)
    get_filename_component(root ${CMAKE_CURRENT_LIST_DIR} DIRECTORY)
    file(GLOB_RECURSE sources ${root}/src/* ${root}/include/*)
    list(SORT sources)
    foreach(source ${sources})
        file(SHA256 ${source} hash)
        string(SHA256 identity "${identity}${hash}")
    endforeach()
endif()
file(WRITE ${OUTPUT} "#include \"driver/cache.h\"\n\nconst char build_identity[] = \"${identity}\";\n")
