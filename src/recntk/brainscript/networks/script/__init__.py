"""BrainScript. `parser` reads it, `evaluator` gives it `values`, and `builtins` and the `.bs` files are its library."""
