nybble_layer(bench USES nybble_console PRIVATE nybble_model_files)
