"""Examples, markup and mentions, which the wrappers and the command must treat alike."""
