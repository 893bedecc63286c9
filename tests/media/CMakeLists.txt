nybble_test(media USES nybble_media)

# Driven by tests/parity/test_images.py.
add_executable(image_driver image_driver.cpp)
target_compile_options(image_driver PRIVATE -O0)
target_link_libraries(image_driver PRIVATE nybble_api)
