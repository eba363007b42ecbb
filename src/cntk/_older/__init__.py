"""Spellings from before CNTK 2.7."""
