# Programs that see luagrad as an engine does: through luagrad.h alone, and exporting none of their own symbols.
enable_language(CXX)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# Usage: engine_test(NAME SOURCES... LINK LIBRARIES...)
function(engine_test name)
  cmake_parse_arguments(PARSE_ARGV 1 the "" "" LINK)
  add_executable(${name} ${the_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${the_LINK})
  add_program_test(${name})
endfunction()

engine_test(engine_example ../../examples/engine/engine.c LINK library PkgConfig::LuaJIT m)
engine_test(interface_test interface_test.c support.c LINK archive PkgConfig::LuaJIT PkgConfig::CMocka)
engine_test(states_test states_test.c support.c LINK library PkgConfig::LuaJIT PkgConfig::CMocka Threads::Threads)

# With LuaJIT linked in statically, the library could not reach it even if it tried.
find_library(LUAJIT_ARCHIVE libluajit-5.1.a HINTS ${LuaJIT_LIBDIR} REQUIRED)
engine_test(dlopen_test dlopen_test.cpp LINK header ${LUAJIT_ARCHIVE} m ${CMAKE_DL_LIBS})
target_compile_definitions(dlopen_test PRIVATE LIBRARY="$<TARGET_FILE:library>")
target_compile_options(dlopen_test PRIVATE -pedantic)
add_dependencies(dlopen_test library)

add_test(NAME symbols_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/symbols_test $<TARGET_FILE:library> $<TARGET_FILE:archive>)

# A sanitized build reuses no memory.
if(NOT LUAGRAD_SANITIZE)
  add_program_test(allocations)
endif()
