"""Ops that make, remove or run along dynamic axes."""
