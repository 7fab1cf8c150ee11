# What `cmake --install` and `luarocks make` put where. lua/CMakeLists.txt installs the modules. Every installed file
# finds the others by a relative path, so the whole may be moved.
include(GNUInstallDirs)

install(TARGETS luagrad)
if(LUAGRAD_ROCK)
  set_target_properties(archive PROPERTIES EXCLUDE_FROM_ALL ON)
  install(TARGETS library DESTINATION lib/luagrad)
  return()
endif()

install(TARGETS library archive)
install(FILES core/include/luagrad.h TYPE INCLUDE)
install(DIRECTORY examples TYPE DOC)

# The path from one installed folder to another.
function(installed_path result from to)
  get_filename_component(from ${from} ABSOLUTE BASE_DIR ${CMAKE_INSTALL_PREFIX})
  get_filename_component(to ${to} ABSOLUTE BASE_DIR ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH path ${from} ${to})
  set(${result} ${path} PARENT_SCOPE)
endfunction()

# With a link beside them, the modules find the library under any prefix.
set(staged ${PROJECT_BINARY_DIR}/package)
file(MAKE_DIRECTORY ${staged}/link)
installed_path(library_folder ${LUAGRAD_LUA_DIR}/luagrad ${CMAKE_INSTALL_LIBDIR})
file(CREATE_LINK ${library_folder}/libluagrad.so ${staged}/link/libluagrad.so SYMBOLIC)
install(DIRECTORY ${staged}/link/ DESTINATION ${LUAGRAD_LUA_DIR}/luagrad)

installed_path(INCLUDE_FROM_LIB ${CMAKE_INSTALL_LIBDIR} ${CMAKE_INSTALL_INCLUDEDIR})
configure_file(cmake/luagrad.pc.in ${staged}/luagrad.pc @ONLY)
install(FILES ${staged}/luagrad.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

include(CMakePackageConfigHelpers)
configure_file(cmake/luagrad-config.cmake.in ${staged}/luagrad-config.cmake @ONLY)
write_basic_package_version_file(${staged}/luagrad-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${staged}/luagrad-config.cmake ${staged}/luagrad-config-version.cmake
  DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/luagrad)
