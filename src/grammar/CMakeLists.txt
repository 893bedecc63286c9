nybble_layer(grammar USES nybble_tokenizer)
