"""What a model takes and gives: its ports, its labels, the kind of its answer, and how images are prepared for it."""

from cntk._graph.carried import KIND_KEY, LABELS_KEY, PREPROCESSING_KEY, SOUND_KEY
from recntk.spec.description import RATES, SCORES_NAME, ModelSpec, Port, Prepared, image_facts, read_labels
from recntk.spec.preprocessing import ANTIALIASED, Preprocessing, preprocessing_fields

__all__ = [
    "ANTIALIASED", "KIND_KEY", "LABELS_KEY", "PREPROCESSING_KEY", "RATES", "SCORES_NAME", "SOUND_KEY",
    "ModelSpec", "Port", "Prepared", "Preprocessing", "image_facts", "preprocessing_fields", "read_labels",
]  # fmt: skip
