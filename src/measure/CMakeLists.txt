nybble_layer(measure USES nybble_load PRIVATE nybble_cpu nybble_openvino OpenSSL::Crypto)
