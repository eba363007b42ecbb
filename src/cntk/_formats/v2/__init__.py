"""CNTK's v2 format: a typed dictionary in protobuf, which for a model lists variables and functions."""
