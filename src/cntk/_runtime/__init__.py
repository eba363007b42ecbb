"""Running programs on PyTorch. Importing anything in here loads PyTorch, so the layers above do it on first use.

A tensor with dynamic axes is `[rows, *shape]`: a row for each item of the batch, or for each frame of each sequence
with no padding (see `cntk._values.layout`). A tensor without them is just `[*shape]`.
"""

from cntk._base.host import load_torch

load_torch()
