nybble_layer(prompt USES nybble_jinja nybble_grammar)
