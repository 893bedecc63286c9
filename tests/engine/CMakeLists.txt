nybble_test(engine USES nybble_engine nybble_cpu nybble_reference)
