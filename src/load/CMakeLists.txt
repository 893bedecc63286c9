nybble_layer(load USES nybble_vision nybble_encoder PRIVATE nybble_hub)
