nybble_test(rounding USES nybble_api nybble_cpu)
