"""Running a recurrence, or a whole small network, as machine code, forward and backward.

Such work is bound by the cost of each call into PyTorch, not by arithmetic. So its instructions become a *tape* of
array statements (`statements`, `translation`), the backward tape is derived from it (`gradients`), and one native call
runs a tape over all time steps (`tape`, `workspace`). Each statement points to a small vector routine (`routines`,
`formulas`) that LLVM compiles once for all models and sizes, and that is kept on disk (`jit`).

The same machinery runs 3 x 3 convolutions with fewer multiplications (`convolution`, `tiles`).

It covers float32 on the CPU. Anything else raises `Unsupported` while the tape is built, and stays with PyTorch.
"""
