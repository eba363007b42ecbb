"""The processes of a job: how they find each other, and what they exchange.

Only tensors and plain bytes travel between them. A process that is alone opens no socket and no file.
"""
