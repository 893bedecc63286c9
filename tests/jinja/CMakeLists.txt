nybble_test(jinja USES nybble_jinja)
