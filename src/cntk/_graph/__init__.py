"""The graph that users build: mutable, cyclic, and made of CNTK's own primitives and blocks, as its files are.

Three rules hold throughout. Everything is keyed by object, never by uid: two loads of a file give equal uids. Type
inference never runs a kernel. Every walk along the graph is iterative; only the nesting of blocks recurses.
"""
