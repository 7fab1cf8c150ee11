# The library with the device of device.c, for spec/targets_spec.lua.
add_library(targets MODULE device.c)
target_link_libraries(targets PRIVATE core embedded)
target_compile_definitions(targets PRIVATE target_backend=__wrap_null_backend)
target_link_options(targets PRIVATE LINKER:--wrap=null_backend LINKER:-z,nodelete)

add_executable(targets_runner runner.c)
target_link_libraries(targets_runner PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(targets targets_runner)
