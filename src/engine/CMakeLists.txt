nybble_layer(engine USES nybble_graph nybble_prompt nybble_options)
set_source_files_properties(sampler.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-trapping-math")
