nybble_test(text USES nybble_prompt)

# Driven by tests/reference/test_tokenizer.py.
add_executable(tokenizer_driver tokenizer_driver.cpp)
target_compile_options(tokenizer_driver PRIVATE -O0)
target_link_libraries(tokenizer_driver PRIVATE nybble_checkpoint nybble_prompt)
target_sources(tokenizer_driver PRIVATE ${PROJECT_SOURCE_DIR}/src/load/gguf_text.cpp)
