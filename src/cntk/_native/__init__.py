"""Running a small or medium program as machine code, with one call forward and one backward.

Such work is bound by the cost of each call, not by arithmetic. So a `plan` turns a program into a `tape` of array
`statements` (`rules`, `losses`, `sequences`, `images`), and derives the backward tape from it (`gradients`). A tape is
a list of stages, each over the items of the batch, the frames of an axis or the steps of a loop, which threads divide
among them (`job`, `workspace`). Each statement points to a small vector routine (`routines`, `formulas`) that LLVM
compiles once for all models and sizes, and that is kept on disk (`jit`). Among PyTorch's kernels, tapes also run single
convolutions, directly (`windows`) or with fewer multiplications (`convolution`, `tiles`).

Nothing here imports PyTorch: data is contiguous NumPy arrays of float32, and threads come with a `job.Backend`.
Work that does not suit (`programs`) raises `Unsupported` with the reason, before anything has run.
"""
