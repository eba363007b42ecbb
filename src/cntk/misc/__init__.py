"""Converting graphs."""
