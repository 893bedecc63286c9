nybble_test(vision USES nybble_vision)
