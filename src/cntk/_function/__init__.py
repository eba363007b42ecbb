"""Function, the users' handle on a graph. Its methods are short; the modules below `function.py` do their work."""
