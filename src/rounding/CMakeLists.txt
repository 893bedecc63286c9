nybble_layer(rounding USES nybble_models nybble_options nybble_tokenizer PRIVATE nybble_cpu nybble_engine)
target_compile_options(nybble_rounding PRIVATE -fopenmp-simd)
set_property(SOURCE calibration/rounding.cpp APPEND PROPERTY COMPILE_OPTIONS ${NYBBLE_VECTORIZE})
