nybble_layer(console USES nybble_chat nybble_measure nybble_base)
target_include_directories(nybble_console PUBLIC ${PROJECT_SOURCE_DIR}/apps)
