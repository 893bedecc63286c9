nybble_layer(checkpoint USES nybble_quant nybble_model_files)
# These have the inner loops of a load.
set_property(SOURCE gguf/blocks.cpp low_rank.cpp quantized/ipex_blocks.cpp
  quantized/word_columns.cpp quantized/zero_point_rows.cpp APPEND PROPERTY COMPILE_OPTIONS ${NYBBLE_VECTORIZE})
