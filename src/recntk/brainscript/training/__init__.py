"""The action `train` and its `SGD` block."""
