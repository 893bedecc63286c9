nybble_layer(jinja USES nybble_tokenizer PRIVATE PkgConfig::utf8proc)
