nybble_layer(engine USES nybble_graph nybble_prompt)
set_source_files_properties(sampler.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-trapping-math")
