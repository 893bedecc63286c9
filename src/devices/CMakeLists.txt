nybble_layer(devices USES nybble_engine nybble_options
  PRIVATE nybble_cpu nybble_openvino nybble_reference)
