"""A model: its kinds, settings and folder, with its networks and their inputs beneath."""
