"""One module for each engine: how its models are made and how it is measured."""
