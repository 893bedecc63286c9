nybble_layer(routes USES nybble_chat nybble_base nybble_options PRIVATE nybble_page)
target_include_directories(nybble_routes PUBLIC ${PROJECT_SOURCE_DIR}/apps)
target_compile_definitions(nybble_routes PRIVATE NYBBLE_VERSION="${PROJECT_VERSION}")
