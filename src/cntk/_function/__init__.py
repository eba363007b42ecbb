"""Function, the users' handle on a graph. Each file adds one side of it, and `function.py` puts them together."""
