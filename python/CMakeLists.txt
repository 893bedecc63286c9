# The Python package: nybble/_core, and the program as nybble/bin/nybble. `python_package` lays it
# out in this build folder; a wheel installs it.

if(NOT SKBUILD)
  set(Python_EXECUTABLE ${NYBBLE_PYTHON})
endif()
if(MINGW AND CMAKE_CROSSCOMPILING)
  include(${PROJECT_SOURCE_DIR}/cmake/windows/Python.cmake)
else()
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
               OPTIONAL_COMPONENTS ${SKBUILD_SABI_COMPONENT})
endif()
execute_process(
  COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
unset(nanobind_DIR CACHE)  # pip's build environment is in a new place each time
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/nybble)

# Adds `target`, and every static layer that it uses, to the caller's list `layers`.
function(nybble_collect_layers target)
  if(NOT target MATCHES "^nybble_" OR NOT TARGET ${target} OR target IN_LIST layers)
    return()
  endif()
  get_target_property(type ${target} TYPE)
  if(type STREQUAL STATIC_LIBRARY)
    list(APPEND layers ${target})
    get_target_property(used ${target} LINK_LIBRARIES)
    foreach(other IN LISTS used)
      nybble_collect_layers(${other})
    endforeach()
    set(layers ${layers} PARENT_SCOPE)
  endif()
endfunction()

set(layers)
nybble_collect_layers(nybble_measure)
nybble_collect_layers(nybble_routes)
if(WIN32)
  add_library(python_engine INTERFACE)
  target_link_libraries(python_engine INTERFACE ${layers})
  set(program nybble)
  set(flavour STABLE_ABI)
else()
  include(SharedEngine.cmake)
  set(program python_program)
  set(flavour PROTECT_STACK)
endif()

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core ${flavour} NB_SUPPRESS_WARNINGS ${sources})
nybble_unity(_core)
get_target_property(nanobind_library _core LINK_LIBRARIES)
target_compile_options(${nanobind_library} PRIVATE -w)  # not ours to fix
target_link_libraries(_core PRIVATE python_engine nybble_base nybble_routes)
set_property(SOURCE bindings/module.cpp
  PROPERTY COMPILE_DEFINITIONS NYBBLE_VERSION="${PROJECT_VERSION}")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)

add_custom_target(python_package DEPENDS _core ${program})

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION nybble COMPONENT python)
  install(TARGETS ${program} RUNTIME DESTINATION nybble/bin COMPONENT python)
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/nybble nybble/*)
  list(REMOVE_ITEM entries __pycache__)
  foreach(entry IN LISTS entries)
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/nybble/${entry} ${package}/${entry} SYMBOLIC)
  endforeach()
endif()
