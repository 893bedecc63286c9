nybble_layer(encoder USES nybble_devices nybble_rounding)
