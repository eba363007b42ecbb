"""A small classifier to run the command on, in the current folder."""

import re
from pathlib import Path

import numpy as np

import cntk as C
from recntk.brainscript.command import main

X = np.random.RandomState(0).randn(40, 2).astype(np.float32).round(3) + np.float32([3, 0])
CLASSES = (X[:, 1] > 0).astype(int)
Y = np.eye(2, dtype=np.float32)[CLASSES]
CONFIG = """
command = train ; modelPath = out/net ; hidden = x
train = {
    BrainScriptNetworkBuilder = {
        x = Input {2} ; y = Input {2}
        W = ParameterTensor {(2 : 2), initValue = 0}
        z = W * $hidden$
        ce = CrossEntropyWithSoftmax (y, z) ; errs = ClassificationError (y, z)
        featureNodes = (x) ; labelNodes = (y) ; criterionNodes = (ce) ; evaluationNodes = (errs) ; outputNodes = (z)
    }
    SGD = { maxEpochs = 3 ; minibatchSize = 16 ; learningRatesPerMB = 0.5 }
}
reader = { file = data.ctf ; input = { x = { dim = 2 ; format = dense } ; y = { dim = 2 ; format = dense } } }
test = { action = test }
write = { action = write ; outputPath = out/scores }
"""


def lay_out():
    Path("data.ctf").write_text("".join(f"|x {x[0]} {x[1]} |y {y[0]} {y[1]}\n" for x, y in zip(X, Y, strict=True)))
    Path("a.cntk").write_text(CONFIG)


def sgd(text):
    return f"train=[SGD=[{text}]]"


def runner(capsys):
    def run(*arguments, status=0):
        found = main(["configFile=a.cntk", *arguments])
        log = capsys.readouterr().err
        assert found == status, log
        return log

    return run


def weights(path="out/net"):
    return C.load_model(path).find_by_name("W").value


def logged(log, name):
    return [float(value) for value in re.findall(rf"\[Training\].*?\b{name} = ([-+.e\d]+)", log)]
