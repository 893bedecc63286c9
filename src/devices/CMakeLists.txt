file(GLOB backends RELATIVE ${PROJECT_SOURCE_DIR}/src/backends ${PROJECT_SOURCE_DIR}/src/backends/*)
list(TRANSFORM backends PREPEND nybble_)
nybble_layer(devices USES nybble_engine nybble_options PRIVATE ${backends})
