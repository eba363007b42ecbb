import io
import os
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn import datasets

from recntk.launcher import table
from recntk.launcher.old import numpy as old_numpy
from recntk.launcher.old import sklearn as old_sklearn
from recntk.launcher.rows import Call, Changed, Moved, Removed, resolve

OLD_CODE = Path(__file__).with_name("old_code.py")
UNLISTED = {".pandas:writable_values", ".pandas_indexing:remember_origin"}


def is_listed(row, report):
    if isinstance(row, Moved):
        return f": {row.module} ->" in report
    if isinstance(row, Removed):
        return any(f".{name} ->" in report for name in row.names.split())
    names = row.names.split() + [owner.partition(":")[2] for owner in row.owners.split()]
    return getattr(row, "patch", None) in UNLISTED or any(f": {row.spellings(name)[0]} ->" in report for name in names)


def test_old_code_gives_the_results_of_its_time_and_each_row_is_listed(launch):
    done = launch(str(OLD_CODE), *re.findall(r"(?m)^def (\w+)\(\)", OLD_CODE.read_text()))
    assert (done.returncode, done.stdout) == (0, ""), done.stdout + done.stderr
    # Some rows are for versions that may be later than the installed ones.
    later = {"cgi", "imp", "SafeConfigParser", "readfp", "assertEquals", "factorial", "row_stack", "scipy.misc"}
    unused = {getattr(row, "names", None) or row.module for row in table.ROWS if not is_listed(row, done.stderr)}
    assert unused <= later
    assert all("old_code.py:" in line for line in done.stderr.splitlines() if " -> " in line)


def test_every_row_points_to_something():
    for row in table.ROWS:
        if isinstance(row, Removed):
            sources = {name: resolve(row.source.replace("{}", name)) for name in row.names.split()}
            assert all(source is not None or name == "newaxis" for name, source in sources.items())
        if isinstance(row, Changed):
            assert callable(resolve(row.patch))
        if isinstance(row, Call):
            owners = [resolve(owner) for owner in row.owners.split()]
            assert all(any(hasattr(owner, name) for owner in owners) for name in row.names.split()), row


def test_todays_libraries_see_no_row_and_loading_runs_no_code(launch):
    done = launch("script.py", script="""
        import pickle
        import cloudpickle, numpy as np, pandas as pd, yaml

        def as_library(source):
            return eval(source, {"__name__": "pandas.core", "np": np})

        assert not as_library("hasattr(np, 'float') or hasattr(np.ones(1), 'tostring')")
        assert as_library("np.array") is vars(np)["array"] is not np.array
        assert pickle.loads(cloudpickle.dumps(lambda: np.float))() is float
        frame = pd.DataFrame({"a": [1, 2]})
        replaced = frame["a"]
        frame["a"] = [3, 4]
        replaced[0] = 0
        assert frame.a.tolist() == [3, 4]
        np.array = np.NaN = len
        assert np.array is np.NaN is len
        try:
            yaml.load("!!python/object/apply:print [ran]")
        except yaml.YAMLError:
            print("refused")
    """)  # fmt: skip
    assert done.stdout == "refused\n", done.stderr


def test_an_array_of_objects_that_calls_a_function_is_refused(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    file = io.BytesIO()
    np.save(file, np.array([MakesFolder()]))
    (tmp_path / "data.npy").write_bytes(file.getvalue())
    with pytest.raises(ValueError, match=r"mkdir.*allow_pickle=True"):
        old_numpy.load_objects(np.load, ValueError("Object arrays"), tmp_path / "data.npy")
    assert not (tmp_path / "made").exists()


def test_mnist_from_openml_is_sorted_by_label_within_its_two_parts(tmp_path, monkeypatch):
    labels = np.array(["1", "0"] * 30001, object)
    monkeypatch.setattr(datasets, "fetch_openml", lambda *args, **more: (labels.astype(int)[:, None] * 255, labels))
    mnist = old_sklearn.fetch_mldata("MNIST original", tmp_path)
    assert mnist.target[[0, 29999, 30000, 59999, 60000, 60001]].tolist() == [0, 0, 1, 1, 0, 1]
    np.testing.assert_array_equal(mnist.data[:, 0], mnist.target * 255)
