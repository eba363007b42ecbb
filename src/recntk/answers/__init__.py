"""What a model's numbers mean: classes, tags, text, boxes or maps."""
