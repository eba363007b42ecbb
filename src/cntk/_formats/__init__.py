"""Model files. `models` tells the format of a file by its content; each format has a folder. Nothing here runs ops."""
