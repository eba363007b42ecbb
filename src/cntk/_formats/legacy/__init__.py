"""The v1 format."""
