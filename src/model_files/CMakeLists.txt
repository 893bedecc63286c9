nybble_layer(model_files USES nybble_base)
