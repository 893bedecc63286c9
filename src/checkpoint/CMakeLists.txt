nybble_layer(checkpoint USES nybble_quant)
# The inner loop of every load of a GGUF file.
set_property(SOURCE gguf/blocks.cpp APPEND PROPERTY COMPILE_OPTIONS -O3)
