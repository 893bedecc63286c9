# nybble_unity(TARGET)
# Compiles each folder's files a dozen at a time, since most of a small file's cost is the headers
# that they share. A file with flags of its own stays apart.
function(nybble_unity target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD "${NYBBLE_UNITY}" UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    math(EXPR part "0${count_${folder}} / 12")
    math(EXPR count_${folder} "0${count_${folder}} + 1")
    set_property(SOURCE ${source} PROPERTY UNITY_GROUP ${folder}_${part})
  endforeach()
endfunction()

# nybble_sources(VARIABLE PATTERN)
# The files below the current folder, less those in the other system's posix/ or windows/.
function(nybble_sources variable pattern)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${pattern})
  if(WIN32)
    list(FILTER sources EXCLUDE REGEX "^posix/")
  else()
    list(FILTER sources EXCLUDE REGEX "^windows/")
  endif()
  list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

# nybble_layer(NAME [USES targets...] [PRIVATE targets...])
# Makes the static library nybble_NAME from every source file below the current folder.
function(nybble_layer name)
  cmake_parse_arguments(ARG "" "" "USES;PRIVATE" ${ARGN})
  nybble_sources(sources *.cpp)
  if(NOT sources)  # headers only
    add_library(nybble_${name} INTERFACE)
    target_include_directories(nybble_${name}
      INTERFACE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
    target_link_libraries(nybble_${name} INTERFACE ${ARG_USES})
    return()
  endif()
  add_library(nybble_${name} STATIC ${sources})
  nybble_unity(nybble_${name})
  target_include_directories(nybble_${name}
    PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(nybble_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_PRIVATE})
endfunction()

# nybble_test(NAME [USES targets...])
# Makes the program NAME_tests from the current folder's *_test.cpp files.
function(nybble_test name)
  cmake_parse_arguments(ARG "" "" "USES" ${ARGN})
  nybble_sources(sources *_test.cpp)
  add_executable(${name}_tests ${sources})
  nybble_unity(${name}_tests)
  target_include_directories(${name}_tests PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  # Test bodies take three times as long to optimize as to compile, and run no faster for it.
  target_compile_options(${name}_tests PRIVATE -O0)
  target_link_libraries(${name}_tests PRIVATE ${ARG_USES} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_tests WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()
