"""What is done to a program before it is written: fusing its steps, and planning its memory."""
