"""The `cntk` command: it reads `.cntk` configurations, and trains, tests and edits the networks that they describe."""
