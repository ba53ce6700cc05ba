# Lists the operations that src/ops/ declares, as a C table: cmake -DOUTPUT=FILE -P operations.cmake
file(GLOB_RECURSE sources ${CMAKE_CURRENT_LIST_DIR}/../src/ops/*.c)
list(SORT sources)
foreach(source ${sources})
    file(READ ${source} text)
    string(REGEX MATCHALL "\nOPERATION\\([a-z0-9_]+" declarations "${text}")
    foreach(declaration ${declarations})
        string(REPLACE "\nOPERATION(" "operation_" name ${declaration})
        string(APPEND externs "extern const struct operation ${name};\n")
        string(APPEND items "    &${name},\n")
    endforeach()
endforeach()
file(WRITE ${OUTPUT} "#include \"ops/core/operation.h\"\n\n${externs}\n"
     "const struct operation *const operations[] = {\n${items}    NULL,\n};\n")
