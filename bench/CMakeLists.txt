add_executable(handover_bench features/handover.cpp)
target_include_directories(handover_bench PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(handover_bench PRIVATE nybble_engine nybble_cpu nybble_openvino)

add_executable(compression_bench accuracy/compression.cpp)
target_link_libraries(compression_bench PRIVATE nybble_api)

add_executable(masks_bench features/masks.cpp)
target_link_libraries(masks_bench PRIVATE nybble_api)
