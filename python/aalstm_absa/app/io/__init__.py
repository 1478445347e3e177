"""Files, pages and the terminal, on the way out."""
