nybble_layer(tokenizer USES nybble_model_files PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc)
