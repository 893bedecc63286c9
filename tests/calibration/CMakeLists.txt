nybble_test(calibration USES nybble_api nybble_cpu)
