# Each *_test.c is a cmocka program that sees the core's internal symbols and whatever support*.c defines.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# An archive, so that a test links only the layers that it uses.
file(GLOB support_sources CONFIGURE_DEPENDS support*.c)
add_library(test_support STATIC ${support_sources})
target_link_libraries(test_support PUBLIC core PkgConfig::CMocka)

file(GLOB test_sources CONFIGURE_DEPENDS *_test.c)
foreach(source ${test_sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  add_program_test(${name})
endforeach()

add_dependencies(host_test luagrad)
target_compile_definitions(host_test PRIVATE LUAGRAD="$<TARGET_FILE:luagrad>")
target_link_options(search_kernel_test PRIVATE LINKER:--wrap=seconds_now)
