"""Helpers for testing ops, which examples and client libraries import. It holds no tests."""
