"""From C to a finished folder: the targets and their compilers, the check, and replacing the old folder."""
