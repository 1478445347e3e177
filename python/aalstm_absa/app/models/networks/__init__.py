"""The torch modules. Each maps a batch of its inputs to scores: a classifier's are (B, classes)."""
