nybble_test(text USES nybble_text)

# Driven by tests/reference/test_tokenizer.py.
add_executable(tokenizer_driver tokenizer_driver.cpp)
target_compile_options(tokenizer_driver PRIVATE -O0)
target_link_libraries(tokenizer_driver PRIVATE nybble_checkpoint nybble_text)
target_sources(tokenizer_driver PRIVATE ${PROJECT_SOURCE_DIR}/src/api/gguf_text.cpp)
