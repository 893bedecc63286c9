nybble_layer(options USES nybble_base)
