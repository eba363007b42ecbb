"""Helpers from CNTK's test suite that its tutorials, examples and client libraries import. It holds no tests."""
