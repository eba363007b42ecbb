"""CNTK's v1 format, which BrainScript and NDL wrote: a list of named nodes, their links, and groups of roots.

`fields` knows the bytes, and `network` the file's sections. `reader` makes a graph of the nodes, by `rules` and
`spatial`, and `writer` makes nodes of a graph.
"""
