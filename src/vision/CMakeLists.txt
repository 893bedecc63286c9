nybble_layer(vision USES nybble_devices nybble_rounding)
