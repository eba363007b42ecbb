"""Running programs: as native code where that can take them, and else on PyTorch's kernels.

`program_cache` and all that it imports do without PyTorch. Call `load_torch` before importing the rest.

A tensor with dynamic axes is `[rows, *shape]`: a row for each item of the batch, or for each frame of each sequence
with no padding (see `cntk._values.layout`). A tensor without them is just `[*shape]`.
"""
