"""CNTK's v1 format, which BrainScript and NDL wrote: a list of named nodes, their links, and groups of roots.

`fields` knows the bytes, and `network` the file's sections. `versions` brings old nodes up to date. `reader` makes a
graph of the nodes, by `rules`, `spatial` and `scripted`, and `writer` makes nodes of a graph.
"""
