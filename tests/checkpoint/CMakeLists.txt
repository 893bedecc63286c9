nybble_test(checkpoint USES nybble_checkpoint)

add_executable(gguf_driver gguf_driver.cpp)
target_compile_options(gguf_driver PRIVATE -O0)
target_link_libraries(gguf_driver PRIVATE nybble_checkpoint)
