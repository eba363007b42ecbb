"""CNTK's v1 format, which BrainScript and NDL wrote: a list of named nodes, their links, and groups of roots.

`stream` and `fields` know the bytes, `network` the file's sections. `reading` and `rules` make a graph of the
nodes, and `writing` nodes of a graph.
"""
