foreach(example demo own_kernel)
    add_executable(${example} ${example}.c)
    target_link_libraries(${example} PRIVATE tilec_static m)
endforeach()
