"""Files in, examples out. Nothing here imports torch."""
