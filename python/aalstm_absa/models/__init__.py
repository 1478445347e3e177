"""The networks. Each maps a batch of its inputs to class scores, (B, classes)."""
