# Through the shared library; the layers only write the tiny models and list the options.
nybble_test(c_api USES nybble_shared nybble_checkpoint nybble_options)

add_subdirectory(${PROJECT_SOURCE_DIR}/examples/c examples/c)
add_subdirectory(${PROJECT_SOURCE_DIR}/examples/cpp examples/cpp)
add_test(NAME c_example COMMAND npu_names ${PROJECT_SOURCE_DIR}/tests/api/saved-v1 3 1 4)
