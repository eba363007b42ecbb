"""Progress writers."""
