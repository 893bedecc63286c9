nybble_layer(media USES nybble_base PRIVATE PkgConfig::image_codecs OpenSSL::Crypto)
set_property(SOURCE resize.cpp APPEND PROPERTY COMPILE_OPTIONS ${NYBBLE_VECTORIZE})
