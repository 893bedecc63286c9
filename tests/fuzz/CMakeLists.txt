# nybble_fuzzer(NAME LAYER [sources...])
# Makes NAME_fuzzer: with libFuzzer in the `fuzz` preset, and otherwise as a test that replays
# corpus/NAME.
function(nybble_fuzzer name layer)
  add_executable(${name}_fuzzer ${name}_fuzzer.cpp ${ARGN})
  target_include_directories(${name}_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_fuzzer PRIVATE ${layer})
  if(CMAKE_BUILD_TYPE STREQUAL "Fuzz")
    target_sources(${name}_fuzzer PRIVATE libfuzzer.cpp)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer -Wl,--wrap=mmap,--wrap=munmap)
  else()
    target_compile_options(${name}_fuzzer PRIVATE -O0)
    target_link_libraries(${name}_fuzzer PRIVATE fuzz_replay)
    add_test(NAME ${name}_corpus COMMAND ${name}_fuzzer ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
  endif()
endfunction()

add_library(fuzz_replay OBJECT replay.cpp)
target_compile_options(fuzz_replay PRIVATE -O0)
target_link_libraries(fuzz_replay PRIVATE nybble_base)

nybble_fuzzer(jinja nybble_text)
nybble_fuzzer(tokenizer nybble_text)
