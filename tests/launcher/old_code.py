"""Code of 2018, which uses each row of the launcher's table and asserts what the libraries of that time gave.

It passes as it is on Python 3.6 with NumPy 1.16, SciPy 1.2, Pillow 6.2, pandas 0.23, Matplotlib 2.2, seaborn 0.9,
PyYAML 3.13, h5py 2.10 and scikit-learn 0.19. The functions named `before_*` use what those had already dropped.
"""

import io
import os
import runpy
import sys
import traceback
import warnings

import numpy as np


def same(got, want):
    assert np.shape(got) == np.shape(want), (got, want)
    np.testing.assert_allclose(np.asarray(got, float), want, rtol=1e-5)


def fails(kind, action):
    try:
        action()
    except kind:
        return True
    return False


def python():
    import array
    import base64
    import cgi
    import collections
    import configparser
    import fractions
    import imp
    import inspect
    import json
    import math
    import random
    import threading
    import time
    import unittest
    from collections import Mapping
    from xml.etree import ElementTree

    assert isinstance({}, Mapping) and not isinstance(1, collections.Iterable)
    assert time.clock() <= time.clock()
    assert tuple(inspect.getargspec(lambda a, b=1, **c: 0)) == (["a", "b"], None, "c", (1,))
    assert fractions.gcd(12, 18) == math.factorial(3.0) == 6
    assert base64.decodestring(base64.encodestring(b"abc")) == b"abc"
    assert threading.current_thread().isAlive()
    numbers = array.array("B")
    numbers.fromstring(b"AB")
    assert numbers.tostring() == b"AB"
    root = ElementTree.fromstring("<a><b><c/></b><c/></a>")
    assert [child.tag for child in root.getchildren()] == ["b", "c"]
    assert len(list(ElementTree.ElementTree(root).getiterator("c"))) == 2
    settings = configparser.SafeConfigParser()
    settings.readfp(io.StringIO("[a]\nb = 1"))
    unittest.TestCase().assertEquals(settings.get("a", "b"), "1")
    assert cgi.escape("<'\">", True) == "&lt;'&quot;&gt;"
    with open("settings.py", "wb") as file:
        file.write(b"rate = 3\r\n")
    assert imp.load_source("settings", "settings.py").rate == 3
    with open("settings.py", "rU") as file:
        assert file.read() == "rate = 3\n"
    assert sorted(random.sample({1: 0, 2: 0}.keys(), 2)) == [1, 2]
    random.seed(np.int64(5))
    assert random.random() == random.Random(5).random() and random.randint(2.0, 2.0) == 2
    assert json.loads("[1]", encoding="utf-8") == [1]


def numpy_names():
    assert (np.float, np.int, np.object, np.str, np.unicode, np.complex) == (float, int, object, str, str, complex)
    types = [np.float_, np.complex_, np.longfloat, np.int0, np.bool8, np.string_, np.unicode_, np.typeDict["float32"]]
    assert "".join(np.dtype(kind).kind for kind in types) == "fcfibSUf"
    assert np.isnan(np.NaN) and np.Inf == -np.NINF == np.math.inf
    same([np.product([2, 3]), np.alltrue([1, 0]), np.sometrue([1, 0]), np.round_(1.26, 1)], [6, 0, 1, 1.3])
    same([np.rank([[1]]), np.trapz([1, 3]), np.asscalar(np.ones((1, 1))), np.alen(7)], [2, 2, 1, 1])
    same(np.mat([1, 2]) * np.row_stack([3, 4]), [[11]])
    same(np.cumproduct(np.msort([3, 2])), [2, 6])
    same(np.in1d([[1, 2]], [2]), [0, 1])
    same(np.lib.pad([1], 1, "constant"), [0, 1, 0])
    assert (np.asfarray([1]).dtype, np.cast["float32"]([1]).dtype, np.cast["f"](1).dtype) == ("f8", "f4", "f4")
    assert issubclass(np.VisibleDeprecationWarning, UserWarning) and issubclass(np.AxisError, IndexError)
    a = np.array([[1, 2], [3, 7]], "<u2")
    a.itemset(1, 9)
    a.itemset((1, 0), 4)
    assert (a.ptp(), a.tostring()[:4], a.newbyteorder()[0, 0], a[1, 0]) == (8, b"\1\0\t\0", 256, 4)
    with open("everything.py", "w") as file:
        file.write("from numpy import *\n")
    names = runpy.run_path("everything.py")
    assert names["Inf"] == np.inf and "float" not in names


def numpy_calls():
    loss, losses = np.float32([[1.5]]), np.zeros(2)
    losses[0] = loss
    assert (float(loss), int(loss), "%.1f" % loss, losses[0]) == (1.5, 1, "1.5", 1.5)
    assert fails(TypeError, lambda: float(losses))
    assert not losses[:0] and fails(ValueError, lambda: bool(losses))
    pixels = np.fromstring(b"AB", dtype=np.uint8)
    pixels += 1
    same(pixels, [66, 67])
    same(np.fromstring("1 2", sep=" "), [1, 2])
    sequences = [np.ones((2, 3)), np.ones((1, 3))]
    assert np.array(sequences).dtype == np.asarray(sequences).dtype == object
    assert np.shape(sequences) == (2,) and np.delete(sequences, 0)[0].shape == (1, 3)
    assert sorted(map(len, np.random.permutation(sequences))) == [1, 2]
    assert fails(ValueError, lambda: np.array(sequences, dtype=np.float32))
    assert fails(ValueError, lambda: np.array(sequences, np.dtype("float32")))
    same(np.array([1], copy=False), [1])
    same(np.vstack(map(np.ones, [2, 2])), [[1, 1], [1, 1]])
    same(np.sum(np.ones(2) * k for k in (1, 2)), [3, 3])
    same(np.linspace(0, 1, 7 / 2), [0, 0.5, 1])
    same(np.reshape([1, 2], newshape=(2, 1)), [[1], [2]])
    same(np.percentile([1, 2], 50, interpolation="lower"), 1)
    same(np.histogram([0, 2], 2, normed=True)[0], [0.5, 0.5])


def before_numpy_1_16():
    np.set_printoptions(threshold=np.nan)
    assert "..." not in str(np.arange(5000))
    np.save("words.npy", {"a": np.float32(1), "b": {2}})
    np.savez("batch.npz", x=[[1], [2, 3]])
    assert np.load("words.npy").item() == {"a": 1, "b": {2}}
    with open("words.npy", "rb") as file:
        assert np.load(file, encoding="latin1").item()["a"] == 1
    assert np.load("batch.npz")["x"].tolist() == [[1], [2, 3]]


def scipy_images():
    import scipy.stats

    assert scipy.misc.comb(4, 2) == 6
    import scipy.ndimage
    from PIL import Image

    from scipy.misc import bytescale, fromimage, imread, imresize, imrotate, imsave, toimage

    ramp = np.arange(8.0).reshape(2, 4) * 9 - 5
    stretched = [[0, 36, 73, 109], [146, 182, 219, 255]]
    same(bytescale(ramp), stretched)
    same(bytescale(np.arange(5), 1, 3, high=200, low=100), [100, 100, 150, 200, 200])
    imsave("ramp.png", ramp)
    same(imread("ramp.png"), stretched)
    same(scipy.ndimage.imread("ramp.png", mode="RGB")[..., 2], stretched)
    assert imread("ramp.png", flatten=True).dtype == np.float32
    Image.new("RGB", (3, 2), (255, 0, 0)).convert("P").save("palette.png")
    same(imread("palette.png")[0, 0], [255, 0, 0])
    same(imresize(ramp, (2, 2), interp="nearest"), [[36, 109], [182, 255]])
    same(imresize(ramp, (2, 2), mode="F"), [[1.4285715, 15.571428], [37.42857, 51.57143]])
    colour = np.zeros((2, 4, 3), np.uint8)
    assert [imresize(colour, size).shape for size in (50, 2.0, (5, 6, 3))] == [(1, 2, 3), (4, 8, 3), (5, 6, 3)]
    same(imrotate(ramp, 180), np.rot90(stretched, 2))
    assert [toimage(np.ones(shape)).size for shape in [(3, 4, 5), (4, 5, 3), (4, 5, 4)]] == [(5, 4), (5, 4), (4, 5)]
    same(fromimage(toimage(ramp, cmin=0, cmax=510))[1], [16, 20, 25, 29])


def scipy_numbers():
    import scipy as sp
    from scipy import integrate, optimize, signal, stats
    from scipy.spatial.distance import cosine

    same(sp.zeros(1) + sp.interp(1, [0, 2], [0, 4]), [2])
    same([signal.hamming(3)[0], signal.hanning(3)[1]], [0.08, 1])
    same([integrate.simps([0, 1, 4]), integrate.trapz([0, 2]), integrate.cumtrapz([0, 2])[0]], [8 / 3, 1, 1])
    same(stats.itemfreq([5, 5, 7]), [[5, 2], [7, 1]])
    same(stats.mode([5, 5, 7])[0], [5])
    same(cosine(np.float32([[1, 0]]), np.float32([[1, 1]])), 1 - 0.5**0.5)

    def objective(x):
        return (x[:1] - 2) ** 2 + 1, 2 * (x - 2)

    same(optimize.minimize(objective, np.zeros((1, 1)), method="L-BFGS-B", jac=True).fun, [1])
    same(optimize.minimize(objective, np.zeros(1), method="BFGS", jac=True).fun, 1)


def pillow():
    import PIL
    from PIL import Image, ImageDraw, ImageFont

    assert (Image.ANTIALIAS, Image.LINEAR, Image.CUBIC) == (Image.LANCZOS, Image.BILINEAR, Image.BICUBIC)
    assert PIL.PILLOW_VERSION == PIL.__version__
    mask = Image.fromarray(np.uint8([[0, 9]]))
    same(mask.resize((4, 1)), [[0, 0, 9, 9]])
    assert np.array(mask.resize((4, 1), Image.BILINEAR))[0, 1] > 0
    image = Image.new("L", (3, 2))
    canvas = ImageDraw.Draw(image)
    canvas.rectangle([(2, 1), (1, 0)], fill=1)
    same(image, [[0, 1, 1], [0, 1, 1]])
    import matplotlib

    font = ImageFont.truetype(os.path.join(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 20)
    assert font.getsize("cat") == canvas.textsize("cat", font=font) == (31, 19) and font.getoffset("cat") == (0, 5)


def pandas_names():
    import pandas as pd
    from pandas.io.json import json_normalize
    from pandas.tools.plotting import scatter_matrix

    assert pd.np is np and pd.datetime(2018, 1, 2).day == 2 and callable(scatter_matrix) and callable(pd.scatter_matrix)
    assert list(json_normalize({"a": {"b": 1}})) == ["a.b"] and pd.value_counts([5, 5, 7])[5] == 2
    frame = pd.DataFrame([[1, 2], [3, 4]], index=[5, 6], columns=["a", "b"])
    same(frame.as_matrix(["b"]), [[2], [4]])
    same(frame.index.get_values(), [5, 6])
    same([frame.ix[5, 1], frame.ix[6, "a"], frame.a.ix[6], frame.get_value(5, "b")], [2, 3, 3, 2])
    same(frame.ix[:, 0:1], [[1], [3]])
    same(frame.ix[5:6, ["b"]], [[2], [4]])
    frame.ix[5, 0] = 7
    same(frame.set_value(6, "b", 8).applymap(lambda x: -x), [[-7, -2], [-3, -8]])
    assert [name for name, _ in frame.iteritems()] == ["a", "b"] and dict(frame.a.iteritems()) == {5: 7, 6: 3}
    same(frame.append({"a": 0, "b": 1}, ignore_index=True).append(frame).a, [7, 3, 0, 7, 3])
    same(pd.DataFrame(columns=["b", "a"]).append(frame.loc[5]), [[2, 7]])
    same(frame.a.append(frame.b).ravel(), [7, 3, 2, 8])
    same(frame.a.nonzero(), [[0, 1]])
    assert pd.DataFrame.from_csv(io.StringIO("day,v\n2017-01-02,5")).index[0].day == 2


def before_pandas_0_23():
    import pandas as pd

    same(pd.rolling_mean(np.array([1, 3, 7]), 2)[1:], [2, 5])
    same(pd.rolling_std(pd.Series([1, 3]), 2).iloc[1], 2**0.5)
    same(pd.DataFrame({"a": [1, 2]}).sort("a", ascending=False), [[2], [1]])
    same(pd.Series([1, 2]).reshape(-1, 1), [[1], [2]])


def pandas_changes():
    import pandas as pd

    days = pd.Series([1, 2, 3], pd.date_range("2018-01-31", periods=3, freq="M"))
    days[1] = 2.0
    days[-1] = days[0] + 4
    same(days, [1, 2, 5])
    same([days.index.week, days.index.to_series().dt.weekofyear], [[5, 9, 13]] * 2)
    assert days.index.weekday_name[0] == days.index[0].weekday_name == "Wednesday"
    same(days.resample("2M").sum(), [1, 7])
    numbered = pd.Series([1, 2], [1, 0])
    numbered[5] = numbered[0]
    assert dict(numbered) == {1: 1, 0: 2, 5: 2} and fails(KeyError, lambda: numbered[2])

    frame = pd.DataFrame({"a": [1, np.nan, 3], "b": [1, 2, 3], "c": list("xxy")})
    same(frame.a.fillna(method="pad"), [1, 1, 3])
    same(frame.mean(), [2, 2])
    same(frame.groupby("c").mean().b, [1.5, 3])
    frame["a"].fillna(9, inplace=True)
    frame.a[0] = 4
    frame["a"].iloc[2] = 6
    frame.loc[0, "b"] = 0.5
    same(frame.drop("c", 1), [[4, 0.5], [9, 2], [6, 3]])
    frame.iloc[1]["a"] = 0
    assert frame.a[1] == 9
    table = pd.DataFrame(np.zeros((2, 2)), columns=["a", "b"])
    table.iloc[1]["a"], table.loc[0][1], table.iloc[:, 1][1] = 1, 2, 3
    same(table, [[0, 2], [1, 3]])

    whole = pd.DataFrame(np.ones((2, 3)), columns=list("abc"))
    part = whole.drop("c", axis=1)
    values = part.values
    values *= 2
    same([part.a[0], whole.a[0]], [2, 1])
    same(pd.concat([whole.a, pd.get_dummies(pd.Series(["x", "y"]))], 1).values * 2, [[2, 2, 0], [2, 0, 2]])
    assert pd.concat([whole.a, pd.get_dummies(pd.Series(["x", "y"]))], axis=1).values.dtype == float
    assert list(whole.any(1)) == [True, True] and frame.pivot("b", "c", "a").shape == (3, 2)
    text = pd.Series(["a.b  c"])
    assert (text.str.replace(" +", "_")[0], text.str.replace(".", "")[0]) == ("a.b_c", "ab  c")

    left = pd.DataFrame({"day": ["a", "a", "b"]}, index=[10, 11, 12])
    merged = pd.merge(left, pd.DataFrame({"day": ["b", "a"], "most": [5, 6]}), right_index=True, on="day")
    assert list(merged) == ["day", "most"] and dict(merged.most) == {10: 6, 11: 6, 12: 5}


def pandas_files():
    import datetime

    import pandas as pd

    def read(text, *args, **options):
        return pd.read_csv(io.StringIO(text), *args, **options)

    def parse(text):
        return datetime.datetime.strptime("190" + text, "%Y %m")

    same(read("a b\n1  2\n3 4 5\n", delim_whitespace=True, error_bad_lines=False, warn_bad_lines=False), [[1, 2]])
    same(read("a;b\n1;2", ";", infer_datetime_format=True), [[1, 2]])
    sales = read("month,n\n1 02,5\n1 03,6", parse_dates=[0], index_col=0, squeeze=True, date_parser=parse)
    assert list(sales) == [5, 6] and sales.index[1] == datetime.datetime(1901, 3, 1)
    joined = read("n,y,m\n7,1,3", parse_dates=[["y", "m"]], index_col=0, date_parser=parse)
    assert (list(joined), joined.index.name, joined.index[0].month) == (["n"], "y_m", 3)
    assert list(read("n,d,t\n7,2018-01-02,10:30", parse_dates={"when": ["d", "t"]}).when.dt.hour) == [10]
    mixed = "n,time\n1,2018-01-02 07:00:00\n2,2018-01-02 07:00:00-02:00\n3,3 Jan 2018"
    hours = [
        read(mixed, index_col="time", parse_dates=["time"]).index.hour,
        read(mixed, index_col=1, parse_dates=True).index.hour,
        read(mixed, index_col=0, parse_dates=[1]).time.dt.hour,
        pd.to_datetime(read(mixed).time).dt.hour,
    ]
    same(hours, [[7, 9, 0]] * 4)
    assert list(read("name\nAnn", parse_dates=["name"]).name) == ["Ann"]
    assert joined.to_csv(index=False, line_terminator="|") == "n|7|"
    assert fails((OSError, ImportError), lambda: pd.read_excel("missing.xlsx", sheetname="a"))


def matplotlib_calls():
    import matplotlib

    matplotlib.use("Agg", warn=False)
    from matplotlib import cm, mlab
    from matplotlib import pyplot as plt
    from mpl_toolkits.mplot3d import Axes3D

    plt.style.use("seaborn-darkgrid")
    assert plt.rcParams["axes.grid"] and cm.get_cmap("jet", 3).N == 3
    same(mlab.normpdf(1, 1, 2), 0.199471)
    figure = plt.figure(figsize=(1, 1), dpi=20)
    figure.canvas.set_window_title("Loss")
    axes = plt.subplot(4 / 2, 1, 1)
    plt.hold(True)
    same(plt.hist([0, 2], 2, normed=True)[0], [0.5, 0.5])
    axes.set_color_cycle(["red"])
    assert plt.semilogx([1, 2], basex=2)[0].get_color() == "red" and plt.annotate(s="a", xy=(1, 1)).get_text() == "a"
    axes.set_yscale("log", basey=2)
    axes.grid(b=False)
    assert axes.yaxis.get_transform().base == 2
    figure.clear()
    figure.canvas.draw()
    assert len(figure.canvas.tostring_rgb()) == 20 * 20 * 3
    assert plt.figure().gca(projection="3d").name == "3d"
    figure = plt.figure()
    assert [Axes3D(figure)] == figure.axes


def before_matplotlib_2_2():
    from matplotlib import cm
    from matplotlib import pyplot as plt

    axes = plt.figure().add_subplot(111, axisbg="red")
    assert axes.get_facecolor() == (1, 0, 0, 1) and cm.spectral.name == "nipy_spectral"
    assert axes.bar(left=[2], height=[3])[0].get_height() == 3
    axes.set_axis_bgcolor("blue")
    assert axes.get_facecolor() == (0, 0, 1, 1)


def seaborn_plots():
    import pandas as pd
    import seaborn as sns
    from matplotlib import pyplot as plt

    def heights(plot, *args, **options):
        return [bar.get_height() for bar in plot(*args, ax=plt.figure().gca(), **options).patches]

    frame = pd.DataFrame({"kind": list("aab"), "size": [1.0, 3, 5], "age": [1.0, 2, 4]})
    same(heights(sns.barplot, [0, 1], [3.0, 4]), [3, 4])
    same(heights(sns.countplot, "kind", data=frame), [2, 1])
    same(heights(sns.countplot, frame.kind), [2, 1])
    same(sns.lineplot([1, 2], [3, 4], ax=plt.figure().gca()).lines[0].get_ydata(), [3, 4])
    assert sns.lmplot("age", "size", frame, size=2, ci=None).fig.get_figheight() == 2
    assert sns.factorplot("kind", "size", data=frame, size=3).fig.get_figheight() == 3
    assert sns.FacetGrid(frame, size=2).fig.get_figheight() == 2
    plt.close("all")


def before_seaborn_0_8():
    import seaborn as sns

    assert sns.plt is sys.modules["matplotlib.pyplot"]


def pyyaml():
    import yaml

    assert yaml.load("size: !!python/tuple [1, 2]\nname: !!python/unicode a") == {"size": (1, 2), "name": "a"}
    assert list(yaml.load_all("1\n---\n2")) == [1, 2]


def hdf5():
    import h5py

    with h5py.File("weights.h5") as file:
        file["w"], file["name"] = [1, 2], "caf\xe9"
        file.attrs["backend"], file.attrs["note"], file.attrs["layers"] = b"cntk", "text", [b"a", b"bc"]
    with h5py.File("weights.h5", "r") as file:
        same(file["w"].value, [1, 2])
        assert file.attrs["layers"].dtype == "S2" and isinstance(file.attrs["backend"], bytes)
        assert file["name"][()] == file["name"].value == "caf\xe9"
        assert (file.attrs["backend"], file.attrs.get("note"), file.attrs.get("none", 3)) == (b"cntk", "text", 3)


def scikit_learn():
    import scipy.io
    from sklearn import cross_validation, datasets, manifold, metrics, model_selection, preprocessing
    from sklearn.datasets.samples_generator import make_blobs
    from sklearn.externals import joblib
    from sklearn.externals.six.moves import xrange
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.grid_search import ParameterGrid
    from sklearn.learning_curve import learning_curve
    from sklearn.metrics.classification import accuracy_score
    from sklearn.preprocessing.data import MinMaxScaler
    from sklearn.utils import class_weight
    from sklearn.utils.linear_assignment_ import linear_assignment

    assert all(map(callable, [make_blobs, joblib.dump, xrange, ParameterGrid, learning_curve, accuracy_score]))
    assert MinMaxScaler is preprocessing.MinMaxScaler
    same(cross_validation.train_test_split(np.arange(5), test_size=2, random_state=0)[1], [2, 0])
    same([test for _, test in cross_validation.KFold(4, n_folds=2)], [[0, 1], [2, 3]])
    same([test for _, test in cross_validation.StratifiedKFold([0, 0, 1, 1], 2)], [[0, 2], [1, 3]])
    same([test for _, test in cross_validation.LeaveOneOut(2)], [[0], [1]])
    same([test for _, test in cross_validation.ShuffleSplit(5, 1, 2, random_state=0)], [[2, 0]])
    assert [len(test) for _, test in cross_validation.StratifiedShuffleSplit([0, 0, 1, 1], 3, 2)] == [2, 2, 2]
    assert model_selection.KFold(2, True, 7).random_state == 7
    assert not model_selection.KFold(2, random_state=7).shuffle
    same(linear_assignment(np.array([[2, 1], [1, 2]])), [[0, 1], [1, 0]])
    same(preprocessing.Imputer().fit_transform([[1], [np.nan], [3]]), [[1], [2], [3]])
    same(preprocessing.OneHotEncoder(sparse=False).fit_transform([[0], [1]]), [[1, 0], [0, 1]])
    same(preprocessing.label_binarize([2], [0, 1, 2]), [[0, 0, 1]])
    assert CountVectorizer().fit(["one two"]).get_feature_names() == ["one", "two"]
    assert 300 in manifold.TSNE(n_iter=300).get_params().values()
    same(metrics.confusion_matrix([0, 1], [1, 1], [1, 0]), [[1, 0], [1, 0]])
    assert "cat" in metrics.classification_report([0, 1], [0, 1], [0, 1], ["cat", "dog"])
    same(class_weight.compute_class_weight("balanced", np.array([0, 1]), [0, 0, 0, 1]), [2 / 3, 2])
    os.makedirs("cache/mldata")
    stored = {"data": np.ones((784, 2), np.uint8), "label": np.array([[3.0, 4]])}
    stored["mldata_descr_ordering"] = np.array([["label", "data"]], object)
    scipy.io.savemat("cache/mldata/mnist-original.mat", stored)
    mnist = datasets.fetch_mldata("MNIST original", data_home="cache")
    assert mnist.data.shape == (2, 784) and mnist.target.tolist() == [3, 4]


def ipython():
    from IPython import display as today
    from IPython.core.display import display

    assert display is today.display


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:]:
        try:
            globals()[name]()
        except Exception:
            print(name, "failed:", traceback.format_exc())
