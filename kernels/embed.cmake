# Writes the library's source files as a C table: cmake -DOUTPUT=kernels.c -P embed.cmake
# An import finds a file by its name alone, whichever folder here it is in.
file(GLOB_RECURSE names RELATIVE ${CMAKE_CURRENT_LIST_DIR} ${CMAKE_CURRENT_LIST_DIR}/*.tile)
list(SORT names)

function(read_as_literal name)
    file(READ ${CMAKE_CURRENT_LIST_DIR}/${name} hex HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" text "${hex}")
    set(literal "\"${text}\"" PARENT_SCOPE)
endfunction()

set(code "#include \"runtime/runtime.h\"\n\nconst struct builtin_file library_files[] = {\n")
foreach(name ${names})
    read_as_literal(${name})
    get_filename_component(name ${name} NAME)
    string(APPEND code "    {\"${name}\", .text = ${literal}},\n")
endforeach()

read_as_literal(tuning.txt)
file(WRITE ${OUTPUT} "${code}    {0},\n};\n\nstatic const char table[] = ${literal};\n"
     "const struct source library_table = {\"tuning.txt\", table, sizeof table - 1};\n")
