"""From predictions to a summary that can be shown to someone."""
