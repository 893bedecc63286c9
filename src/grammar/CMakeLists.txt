nybble_layer(grammar USES nybble_tokenizer PRIVATE PkgConfig::utf8proc)
