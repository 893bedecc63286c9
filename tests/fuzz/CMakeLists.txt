# nybble_fuzzer(NAME layers...)
# Makes NAME_fuzzer: with libFuzzer in the `fuzz` preset, and otherwise as a test that replays
# corpus/NAME.
function(nybble_fuzzer name)
  add_executable(${name}_fuzzer ${name}_fuzzer.cpp)
  target_include_directories(${name}_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name}_fuzzer PRIVATE ${ARGN})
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

nybble_fuzzer(jinja nybble_prompt)
nybble_fuzzer(schema nybble_prompt)
nybble_fuzzer(tokenizer nybble_prompt)
nybble_fuzzer(safetensors nybble_checkpoint)
nybble_fuzzer(torch nybble_checkpoint)
nybble_fuzzer(gguf nybble_checkpoint nybble_prompt)
# The one file of src/load that it needs. The whole layer would bring the back ends with it.
target_sources(gguf_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/src/load/gguf_text.cpp)
