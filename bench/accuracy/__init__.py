"""What quantized weights and compressed caches cost in accuracy."""
