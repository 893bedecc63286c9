nybble_test(server USES nybble_http nybble_checkpoint)
