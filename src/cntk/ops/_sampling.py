"""Dropout and sampling from classes."""
