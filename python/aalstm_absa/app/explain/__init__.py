"""What a prediction rests on, word by word."""
