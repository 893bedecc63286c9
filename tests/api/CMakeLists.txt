nybble_test(api USES nybble_chat nybble_measure)

add_executable(logits_driver logits_driver.cpp)
target_link_libraries(logits_driver PRIVATE nybble_api)
