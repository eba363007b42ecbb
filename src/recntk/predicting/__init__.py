"""What `recntk predict` is made of: backends that run a model, and readers and writers of users' data."""
