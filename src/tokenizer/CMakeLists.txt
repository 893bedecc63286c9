nybble_layer(tokenizer USES nybble_base PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc)
