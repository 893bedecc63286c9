include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS nybble)
install(FILES LICENSE README.md CHANGELOG.md CONTRIBUTING.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE)

# The program writes its own completions, so they cannot fall behind its options.
list(TRANSFORM CMAKE_CROSSCOMPILING_EMULATOR REPLACE ".+" "\"\\0\"" OUTPUT_VARIABLE emulator)
set(shells bash zsh fish powershell)
set(scripts bash-completion/completions/nybble zsh/site-functions/_nybble
    fish/vendor_completions.d/nybble.fish nybble/completions.ps1)
foreach(shell script IN ZIP_LISTS shells scripts)
  set(written ${PROJECT_BINARY_DIR}/completions.${shell})
  install(CODE "execute_process(
    COMMAND ${emulator} \"$<TARGET_FILE:nybble>\" completions ${shell}
    OUTPUT_FILE \"${written}\" COMMAND_ERROR_IS_FATAL ANY)")
  cmake_path(GET script PARENT_PATH folder)
  cmake_path(GET script FILENAME name)
  install(FILES ${written} DESTINATION ${CMAKE_INSTALL_DATADIR}/${folder} RENAME ${name})
endforeach()

# The component `library`. Nothing in it names the prefix, so it can be moved.
install(TARGETS nybble_shared EXPORT nybble COMPONENT library
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/nybble TYPE INCLUDE COMPONENT library)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/nybble)
install(EXPORT nybble NAMESPACE nybble:: FILE nybbleConfig.cmake
        DESTINATION ${package_folder} COMPONENT library)
write_basic_package_version_file(package/nybbleConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/nybbleConfigVersion.cmake
        DESTINATION ${package_folder} COMPONENT library)

file(RELATIVE_PATH headers_from_library
     ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/nybble.pc.in package/nybble.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/package/nybble.pc
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT library)
