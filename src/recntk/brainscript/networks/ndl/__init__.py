"""NDL, the network language before BrainScript, and MEL, which edits models with it."""
