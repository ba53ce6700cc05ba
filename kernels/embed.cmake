# Writes the library's source files as a C table: cmake -DOUTPUT=kernels.c -P embed.cmake
file(GLOB names RELATIVE ${CMAKE_CURRENT_LIST_DIR} ${CMAKE_CURRENT_LIST_DIR}/*.tile)
list(SORT names)

set(code "#include \"ops/library.h\"\n\nconst struct builtin_file library_files[] = {\n")
foreach(name ${names})
    file(READ ${CMAKE_CURRENT_LIST_DIR}/${name} hex HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" text "${hex}")
    string(APPEND code "    {\"${name}\", \"${text}\"},\n")
endforeach()
file(WRITE ${OUTPUT} "${code}    {NULL, NULL},\n};\n")
