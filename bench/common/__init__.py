"""What the benchmarks share: models, environments, child processes and arguments."""
