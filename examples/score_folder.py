"""Score every CSV file in a folder with Dask, in several processes on this machine.

    python score_folder.py MODEL_FILE FOLDER

A file has one sample per line. Prints each file's name and the class of each of its samples. The model is loaded once
and reaches the workers as a pickle, as it would with multiprocessing, joblib or Spark.
"""

import sys
from pathlib import Path

import dask.bag
import numpy as np

import cntk as C

WORKERS = 2


def classify(path, model):
    samples = np.loadtxt(path, np.float32, delimiter=",", ndmin=2, encoding="utf-8-sig")
    scores = model.eval(samples.reshape(-1, *model.arguments[0].shape))
    return path.name, np.reshape(scores, (len(samples), -1)).argmax(1)


def main(model_file, folder):
    paths = sorted(Path(folder).glob("*.csv"))
    if not paths:
        sys.exit(f"There are no .csv files in {folder}.")
    results = dask.bag.from_sequence(paths, npartitions=WORKERS).map(classify, C.load_model(model_file))
    for name, classes in results.compute(scheduler="processes", num_workers=WORKERS):
        print(name, *classes)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
