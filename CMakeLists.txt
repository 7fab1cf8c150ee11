# Builds the shared and the static library, the `luagrad` executable, a tree of Lua modules for stock LuaJIT, and
# the C tests. docs/building.md describes the results.
cmake_minimum_required(VERSION 3.18)
project(luagrad VERSION 0.1.0 LANGUAGES C)

option(LUAGRAD_TESTS "Build the C tests, which need cmocka" OFF)
option(LUAGRAD_TOOLS "Build the generator of FFI declarations, which needs libclang" OFF)
option(LUAGRAD_WERROR "Treat warnings as errors" OFF)
set(LUAGRAD_SANITIZE "" CACHE STRING "Sanitizers to build with: address,undefined or thread")
option(LUAGRAD_ROCK "Install only what LuaRocks deploys: the command, the library and the modules" OFF)
set(LUAGRAD_LUA_DIR share/lua/5.1 CACHE STRING "Where the Lua modules are installed")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
# The interpreter has to round as kernels do, so the compiler may not fuse multiplies and adds of its own accord.
add_compile_options(-Wall -Wextra -ffp-contract=off -fno-strict-aliasing)
if(LUAGRAD_WERROR)
  add_compile_options(-Werror)
endif()
if(LUAGRAD_SANITIZE)
  add_compile_options(-fsanitize=${LUAGRAD_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_definitions(LUAGRAD_SANITIZED)
  add_link_options(-fsanitize=${LUAGRAD_SANITIZE})
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(LuaJIT REQUIRED IMPORTED_TARGET luajit>=2.1.0-beta3)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS core/*.c backends/*.c)
add_library(core OBJECT ${core_sources})
target_include_directories(core PUBLIC core backends)
target_link_libraries(core PUBLIC m Threads::Threads ${CMAKE_DL_LIBS})

# What a user of luagrad.h compiles with. The libraries link to no LuaJIT, since the host brings its own.
add_library(header INTERFACE)
target_include_directories(header INTERFACE core/include)
target_include_directories(header SYSTEM INTERFACE ${LuaJIT_INCLUDE_DIRS})

add_subdirectory(lua)

add_library(library SHARED)
target_link_libraries(library PRIVATE core embedded INTERFACE header)
set_target_properties(library PROPERTIES OUTPUT_NAME luagrad)
# The pool's threads and Lua's finalizers may outlast the Lua state that loaded the library.
target_link_options(library PRIVATE LINKER:-z,nodelete)

# An archive has no hidden symbols, and the core's (fail, retain, report) would clash with a program's own. So
# its objects are first linked into one, in which they become local.
add_custom_command(
  OUTPUT luagrad.o
  COMMAND ${CMAKE_LINKER} -r -o luagrad.o $<TARGET_OBJECTS:core> $<TARGET_OBJECTS:embedded>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden luagrad.o
  DEPENDS core embedded $<TARGET_OBJECTS:core> $<TARGET_OBJECTS:embedded>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(archive STATIC ${PROJECT_BINARY_DIR}/luagrad.o)
target_link_libraries(archive INTERFACE header m Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(archive PROPERTIES OUTPUT_NAME luagrad LINKER_LANGUAGE C)

add_executable(allocations bench/allocations.c)
target_link_libraries(allocations PRIVATE library PkgConfig::LuaJIT)
if(NOT LUAGRAD_TESTS)
  set_target_properties(allocations PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
add_executable(peak EXCLUDE_FROM_ALL bench/peak.c)
target_compile_options(peak PRIVATE -O2 -march=native -ffp-contract=fast)
target_link_libraries(peak PRIVATE Threads::Threads)

include(cmake/install.cmake)
if(LUAGRAD_TESTS)
  enable_testing()
  add_subdirectory(spec)
endif()
if(LUAGRAD_TOOLS)
  add_subdirectory(tools)
endif()
