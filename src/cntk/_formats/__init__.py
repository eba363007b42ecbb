"""Model files. Nothing in here loads PyTorch."""
