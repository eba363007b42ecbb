"""`python -m recntk` is the `recntk` command."""

from recntk.cli import main

main()
