"""Reading data files. Each stage uses the one before it, and `factory` puts them together.

A `deserializer` numbers its sequences from 0 and fetches any of them as `columns`; nothing here keeps a Python object
for each sequence. The `randomizer` and the `sampler` choose the numbers of a minibatch without touching the data, and
the `packer` fills it. `repartition` handles a change of workers, `truncation` cuts sequences into pieces, and the
`reader` makes each call atomic.
"""
