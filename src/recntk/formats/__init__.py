"""Model files of other toolkits, and compiled folders."""
