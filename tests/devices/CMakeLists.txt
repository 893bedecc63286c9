nybble_test(devices USES nybble_api nybble_cpu)

add_executable(pairings_driver pairings_driver.cpp)
target_link_libraries(pairings_driver PRIVATE nybble_api)
