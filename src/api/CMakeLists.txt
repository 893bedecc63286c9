nybble_layer(api
  USES nybble_engine nybble_models nybble_text
  PRIVATE nybble_calibration nybble_cpu nybble_openvino nybble_reference nybble_hub nybble_telemetry
          OpenSSL::Crypto)
