"""Write the files in written_by_cntk/ with CNTK 2.7: ONNX models, and what 2.7 makes of each when it loads it."""

import os

import numpy as np

import cntk as C
from cntk import layers

FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "written_by_cntk")

image, words = C.input_variable((2, 6, 6), name="x"), C.sequence.input_variable(3, name="x")
convolution = layers.Convolution((3, 2), 3, pad=True, activation=C.relu)
head = [layers.BatchNormalization(map_rank=1), layers.MaxPooling((3, 3), 2, pad=True), layers.Dense(2, C.softmax)]
both_ways = (layers.Recurrence(layers.LSTM(2)), layers.Recurrence(layers.GRU(2), go_backwards=True))
MODELS = {
    "classifier": layers.Sequential([convolution] + head)(image),
    "pooled": layers.AveragePooling((2, 2), 2)(convolution(C.image_scaler(image, 0.5, [1, 2]))),
    "normalized": layers.LayerNormalization()(image),
    "tagger": layers.Sequential([both_ways, C.splice, layers.Dense(2)])(words),
    "reader": C.sequence.last(layers.Recurrence(layers.RNNStep(2), initial_state=0.3)(words)),
}

os.makedirs(FOLDER, exist_ok=True)
for name, model in MODELS.items():
    path = os.path.join(FOLDER, name + ".onnx")
    model.save(path, format=C.ModelFormat.ONNX)
    back = C.Function.load(path, format=C.ModelFormat.ONNX)
    shape = back.arguments[0].shape
    x = np.random.RandomState(0).rand(*[size if size > 0 else 4 for size in shape]).astype(np.float32)
    np.savez(os.path.join(FOLDER, name + ".npz"), x=x, y=back.eval({back.arguments[0]: x}), shape=shape)
