"""Running a recurrence, or a whole small network, as machine code, forward and backward.

Such work is bound by the cost of each call, not by arithmetic. So a `region` of a program becomes a `tape` of array
`statements` (`translation`), the backward tape is derived from it (`gradients`), and one native call runs a tape over
all time steps (`job`, `workspace`). Each statement points to a small vector routine (`routines`, `formulas`) that LLVM
compiles once for all models and sizes, and that is kept on disk (`jit`). The same machinery runs 3 x 3 convolutions
with fewer multiplications (`convolution`, `tiles`).

Nothing here imports PyTorch: data is contiguous NumPy arrays of float32, and threads come with a `job.Backend`.
Work that does not suit (`programs`) raises `Unsupported` with the reason, before anything has run.
"""
