add_executable(bench_compile compile.c)
target_link_libraries(bench_compile PRIVATE tilec_static)
set_target_properties(bench_compile PROPERTIES OUTPUT_NAME compile)

add_executable(bench_launch launch.c)
target_link_libraries(bench_launch PRIVATE tilec_static ${CMAKE_DL_LIBS} m)
set_target_properties(bench_launch PROPERTIES OUTPUT_NAME launch)
