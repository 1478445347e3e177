"""Makes a robustness test set from labelled opinions. No torch here."""
