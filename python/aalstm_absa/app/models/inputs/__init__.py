"""Examples in, model inputs out."""
