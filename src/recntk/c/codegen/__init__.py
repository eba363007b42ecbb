"""From a program to text: the C of its layers, and the other files of its folder."""
