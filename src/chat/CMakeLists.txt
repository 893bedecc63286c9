nybble_layer(chat USES nybble_api)
