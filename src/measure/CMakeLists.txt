nybble_layer(measure USES nybble_api PRIVATE nybble_cpu nybble_openvino)
