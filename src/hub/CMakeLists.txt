nybble_layer(hub USES nybble_model_files PRIVATE CURL::libcurl OpenSSL::Crypto)
