nybble_layer(media USES nybble_base PRIVATE PkgConfig::image_codecs OpenSSL::Crypto)
set_property(SOURCE resize.cpp APPEND PROPERTY COMPILE_OPTIONS ${NYBBLE_VECTORIZE})
# A BMP may name colours that its palette lacks, and stb_image then reads what was on its stack.
set_property(SOURCE gif_and_bmp.cpp APPEND PROPERTY COMPILE_OPTIONS -ftrivial-auto-var-init=zero)
