# The objects of `tilec_baseline`: the library's kernels for a CPU with no C compiler. docs/cpu.md

set(usual_baseline OFF)
if(NOT TILEC_SANITIZE AND (NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR))
    set(processor ${CMAKE_SYSTEM_PROCESSOR})
    if(CMAKE_OSX_ARCHITECTURES)
        set(processor ${CMAKE_OSX_ARCHITECTURES})
    endif()
    if(processor MATCHES "^(aarch64|arm64)$")
        set(usual_baseline aarch64)
    elseif(processor MATCHES "^(x86_64|amd64|AMD64)$")
        include(CheckCCompilerFlag)
        check_c_compiler_flag(-march=x86-64-v3 TILEC_COMPILER_HAS_V3)
        set(usual_baseline x86-64)
        if(TILEC_COMPILER_HAS_V3)
            set(usual_baseline x86-64-v3)
        endif()
    endif()
endif()
set(TILEC_BASELINE ${usual_baseline} CACHE STRING "The architecture of the built-in kernels, or OFF")

add_executable(tilec_baseline_writer EXCLUDE_FROM_ALL tools/baseline.c $<TARGET_OBJECTS:tilec_objects>)
target_include_directories(tilec_baseline_writer PRIVATE include src)
target_link_libraries(tilec_baseline_writer PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)

set(folder ${PROJECT_BINARY_DIR}/baseline)
if(TILEC_BASELINE)
    set(file_count 32) # enough for the cores to share, and few enough to share the prelude
    set(kernel_files)
    foreach(number RANGE 1 ${file_count})
        list(APPEND kernel_files ${folder}/kernels${number}.c)
    endforeach()
    file(MAKE_DIRECTORY ${folder})
    add_custom_command(OUTPUT ${folder}/written BYPRODUCTS ${folder}/index.c ${kernel_files}
        COMMAND tilec_baseline_writer ${TILEC_BASELINE} ${folder} ${file_count}
        COMMAND ${CMAKE_COMMAND} -E touch ${folder}/written
        DEPENDS tilec_baseline_writer COMMENT "Writing the baseline kernels" VERBATIM)
    add_custom_target(tilec_baseline_sources DEPENDS ${folder}/written)
    add_library(tilec_baseline OBJECT ${folder}/index.c ${kernel_files})
    add_dependencies(tilec_baseline tilec_baseline_sources)

    # As in src/driver/cpu/object.c, but for -O1, which takes a third less time.
    string(REPLACE aarch64 armv8-a instructions ${TILEC_BASELINE})
    set_source_files_properties(${kernel_files} PROPERTIES COMPILE_OPTIONS
        "-march=${instructions};-O1;-g0;-fno-math-errno;-fno-sanitize=all;-w;-Wno-psabi")
else()
    file(GENERATE OUTPUT ${folder}/none.c CONTENT
         "#include \"driver/cpu/cpu.h\"\n\nconst struct baseline baseline = {.target = \"\"};\n")
    add_library(tilec_baseline OBJECT ${folder}/none.c)
endif()
target_include_directories(tilec_baseline PRIVATE include src)
