nybble_layer(api USES nybble_load)
