nybble_test(telemetry USES nybble_api)
