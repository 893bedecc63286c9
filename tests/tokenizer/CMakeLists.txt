nybble_test(tokenizer USES nybble_tokenizer)

# Driven by tests/parity/test_tokenizer.py.
add_executable(tokenizer_driver tokenizer_driver.cpp)
target_compile_options(tokenizer_driver PRIVATE -O0)
target_link_libraries(tokenizer_driver PRIVATE nybble_checkpoint nybble_prompt)
target_sources(tokenizer_driver PRIVATE ${PROJECT_SOURCE_DIR}/src/load/gguf_text.cpp)
