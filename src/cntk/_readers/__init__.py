"""Reading data files: deserializers, the order of their sequences, and the cutting of minibatches.

A deserializer numbers its sequences from 0 and fetches any of them as arrays; nothing here keeps a Python object for
each sequence. `ordering` and `timeline` decide which numbers make up a minibatch, without touching the data.
"""
