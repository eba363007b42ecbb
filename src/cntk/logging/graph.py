"""Searching and drawing graphs."""
