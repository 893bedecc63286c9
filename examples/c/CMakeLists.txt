cmake_minimum_required(VERSION 3.22)
project(nybble_c_examples LANGUAGES C)

if(NOT TARGET nybble::nybble)
  find_package(nybble 0.1 REQUIRED)
endif()

foreach(name answer describe npu_names)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE nybble::nybble)
endforeach()
