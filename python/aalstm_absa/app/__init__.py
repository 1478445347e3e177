"""The `aalstm` command, and all that only it needs. The wrappers never import this."""
