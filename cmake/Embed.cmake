# nybble_embed(TARGET NAME FILES...)
# Writes the header NAME for the target, again whenever a file changes. It defines `kEmbeddedFiles`,
# an array of pairs of std::string_view: each file's name and its bytes.
function(nybble_embed target name)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/embedded)
  add_custom_command(
    OUTPUT ${folder}/${name}
    COMMAND ${CMAKE_COMMAND} "-DOUTPUT=${folder}/${name}" "-DFILES=${ARGN}"
            -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    VERBATIM)
  target_sources(${target} PRIVATE ${folder}/${name})
  target_include_directories(${target} SYSTEM PRIVATE ${folder})
endfunction()

if(CMAKE_SCRIPT_MODE_FILE STREQUAL CMAKE_CURRENT_LIST_FILE)
  set(text "#pragma once\n#include <string_view>\n#include <utility>\n")
  string(REPEAT "." 48 line)
  foreach(path IN LISTS FILES)
    cmake_path(GET path FILENAME name)
    string(MAKE_C_IDENTIFIER "kEmbedded_${name}" array)
    # Lists of characters, since MSVC limits the length of a string literal.
    file(READ "${path}" bytes HEX)
    string(REGEX REPLACE "(${line})" "\\1\n" bytes "${bytes}")
    string(REGEX REPLACE "([0-9a-f][0-9a-f])" "'\\\\x\\1'," bytes "${bytes}")
    string(APPEND text "inline constexpr char ${array}[] = {\n${bytes}0};\n")
    string(APPEND entries "  {\"${name}\", {${array}, sizeof ${array} - 1}},\n")
  endforeach()
  file(WRITE "${OUTPUT}" "${text}inline constexpr std::pair<std::string_view, std::string_view>"
                         " kEmbeddedFiles[] = {\n${entries}};\n")
endif()
