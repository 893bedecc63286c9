"""The speed and memory of single features."""
