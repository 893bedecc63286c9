# The extension and the program run on one shared copy of the engine, made of `layers`.

file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(python_engine SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
foreach(layer IN LISTS layers)
  target_link_options(python_engine PRIVATE
    "LINKER:--whole-archive,$<TARGET_FILE:${layer}>,--no-whole-archive")
endforeach()
# It binds to its own symbols, whatever else the process has loaded.
target_link_options(python_engine PRIVATE LINKER:-Bsymbolic)
target_link_libraries(python_engine PRIVATE ${layers})
set_target_properties(python_engine PROPERTIES
  OUTPUT_NAME nybble_python LIBRARY_OUTPUT_DIRECTORY ${package} EXPORT_COMPILE_COMMANDS OFF)

# The layers that follow the shared engine on these link lines add nothing but their headers.
add_executable(python_program $<TARGET_OBJECTS:nybble>)
get_target_property(program_libraries nybble LINK_LIBRARIES)
find_package(CLI11 REQUIRED)
target_link_libraries(python_program PRIVATE python_engine ${program_libraries})
set_target_properties(python_program PROPERTIES
  OUTPUT_NAME nybble RUNTIME_OUTPUT_DIRECTORY ${package}/bin LINKER_LANGUAGE CXX
  INSTALL_RPATH $ORIGIN/..)

# A RUNPATH would hide the interpreter's own RPATH. Under conda, Nybble would then load the system's
# libstdc++, which is too old for a torch that is imported later. The extension inherits these.
target_link_options(python_engine PUBLIC LINKER:--as-needed LINKER:--disable-new-dtags)

if(SKBUILD)
  install(TARGETS python_engine LIBRARY DESTINATION nybble COMPONENT python)
endif()
