"""Users' data files: images, labelled examples, CSV, .npy, CTF and .gsdf, and the files that commands write."""
