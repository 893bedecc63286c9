find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(nybble ${sources})
target_link_libraries(nybble PRIVATE nybble_bench nybble_console nybble_http CLI11::CLI11)
nybble_unity(nybble)
if(WIN32)
  target_sources(nybble PRIVATE ${PROJECT_SOURCE_DIR}/src/base/windows/program.rc)
endif()
# It runs once, and CLI11 takes long to optimize.
set_property(SOURCE arguments.cpp PROPERTY COMPILE_OPTIONS -O0)
set_property(SOURCE arguments.cpp PROPERTY COMPILE_DEFINITIONS NYBBLE_VERSION="${PROJECT_VERSION}")
