# libnybble: the C API over the whole engine. It exports only what include/nybble declares.

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(nybble_shared SHARED ${sources})
nybble_unity(nybble_shared)
add_library(nybble::nybble ALIAS nybble_shared)
set_target_properties(nybble_shared PROPERTIES
  OUTPUT_NAME nybble EXPORT_NAME nybble LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(nybble_shared PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(nybble_shared PRIVATE nybble_chat nybble_measure)
set_property(SOURCE boundary.cpp PROPERTY COMPILE_DEFINITIONS NYBBLE_VERSION="${PROJECT_VERSION}")

# The C++ exports are the classes and functions that start a line of a public header.
file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/nybble/*.h)
list(FILTER headers EXCLUDE REGEX "/(nybble|npu_llm)\\.h$")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
set(members "")
set(functions "")
foreach(header IN LISTS headers)
  file(STRINGS ${header} lines REGEX "^[A-Za-z]")
  foreach(line IN LISTS lines)
    if(line MATCHES "^class ([A-Za-z]+) .*{")
      # Constructors, and members that are not nested types.
      set(class nybble::${CMAKE_MATCH_1})
      string(APPEND members "      ${class}::${CMAKE_MATCH_1}*; ${class}::[!A-Z]*;\n")
    elseif(line MATCHES "^[^(]* ([a-z_0-9]+)\\(")
      string(LENGTH ${CMAKE_MATCH_1} length)
      string(APPEND functions "    _ZN6nybble${length}${CMAKE_MATCH_1}[BE]*;\n")
    endif()
  endforeach()
endforeach()
configure_file(exports.map.in exports.map @ONLY)

set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
set_property(TARGET nybble_shared PROPERTY LINK_DEPENDS ${exports})
foreach(layer api chat devices engine load measure options)  # those that define public functions
  target_link_options(nybble_shared PRIVATE
    "LINKER:--whole-archive,$<TARGET_FILE:nybble_${layer}>,--no-whole-archive")
endforeach()
target_link_options(nybble_shared PRIVATE
  LINKER:--version-script=${exports} LINKER:--gc-sections LINKER:--as-needed)
