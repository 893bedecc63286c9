nybble_layer(calibration USES nybble_graph PRIVATE nybble_checkpoint nybble_cpu)
target_compile_options(nybble_calibration PRIVATE -fopenmp-simd)
set_property(SOURCE rounding.cpp APPEND PROPERTY COMPILE_OPTIONS ${NYBBLE_VECTORIZE})
