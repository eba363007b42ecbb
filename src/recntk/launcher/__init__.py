"""`recntk run`: runs code of 2016 to 2019 on today's libraries, by restoring for it what they have dropped.

`table.py` lists what is restored, `rows.py` has the kinds of row, and `old/` the code that rows point to.
Nothing here imports a library before the program does, as programs set environment variables first.
"""
