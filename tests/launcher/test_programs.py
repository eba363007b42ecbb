import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recntk.cli import main
from recntk.launcher.notebook import code_cells

FACTS = """
    import atexit, sys
    print(sys.argv, sys.path[0], __file__, __name__, __package__, sorted(globals()), "numpy" in sys.modules)
    atexit.register(lambda: print(sys.modules["__main__"].__file__))
    raise SystemExit(7)
"""
FAILURE = """
    import random
    def draw():
        try:
            random.sample([], 1)
        except ValueError as error:
            import job.broken
    draw()
"""


@pytest.mark.parametrize(
    ("words", "source"),
    [
        (["job/train.py", "--help", "--", "-m", "a b"], FACTS),
        (["-m", "job.train", "-x"], FACTS),
        (["job/train.py"], FAILURE.replace("job.", "")),
        (["-m", "job.train"], FAILURE),
        (["job/train.py"], "print 'old'"),
        (["job/train.py"], "raise KeyboardInterrupt"),
        (["job/train.py"], "import sys, warnings\nwarnings.warn('careful')\nsys.exit('no data')"),
    ],
    ids=["script", "module", "error", "error in a module", "syntax", "Ctrl-C", "warning"],
)
def test_a_program_runs_and_ends_as_under_python(python, launch, words, source):
    want = python(*words, job__train=source, job__broken="open('missing')")
    got = launch(*words)
    assert (got.returncode, got.stdout, got.stderr) == (want.returncode, want.stdout, want.stderr)
    assert got.returncode


def test_places_are_listed_once_each_also_after_an_error(launch):
    script = "import collections, helper\nfor _ in range(3):\n    collections.Mapping\n1 / 0"
    done = launch("script.py", script=script, helper="\n\nfrom time import clock")
    assert done.returncode == 1
    assert done.stderr.splitlines()[-4:] == [
        "ZeroDivisionError: division by zero",
        "recntk: these places use what today's libraries have dropped:",
        "  helper.py:1: time.clock -> time.perf_counter",
        "  script.py:3: collections.Mapping -> collections.abc.Mapping",
    ]


def test_spawned_workers_get_the_rows(launch):
    done = launch("script.py", script="""
        import multiprocessing, numpy as np
        KIND = np.float
        def kind(_):
            return KIND.__name__
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(kind, [0]), pool.map(np.shape, [[[1], [2, 3]]]))
    """)  # fmt: skip
    assert done.stdout == "['float'] [(2,)]\n", done.stderr


def test_importing_cntk_restores_nothing(python):
    done = python("-c", "import cntk, numpy, time; print(hasattr(numpy, 'NaN'), hasattr(time, 'clock'), type(numpy))")
    assert done.stdout == "False False <class 'module'>\n"


def test_a_missing_program_is_named(launch, capsys):
    done = launch("missing.py")
    assert done.returncode == 2 and "missing.py" in done.stderr and "Traceback" not in done.stderr
    for words, status in (["run"], 2), (["run", "-m"], 2), (["run", "--help"], 0):
        with pytest.raises(SystemExit, match=str(status)):
            main(words)
    assert "NOTEBOOK" in capsys.readouterr().out


def notebook(*sources):
    cells = [{"cell_type": "code", "source": source.splitlines(keepends=True)} for source in sources]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "# Café"}, *cells]}, ensure_ascii=False)


def test_a_notebook_runs_in_its_folder_until_its_first_error(launch, tmp_path):
    text = notebook(
        "import sys\nfrom __future__ import print_function\nimport helper\n%matplotlib inline",
        "if helper.NAME:\n    !echo {helper.NAME} > note.txt\nopen('note.txt').read().strip(), sys.argv[1:]",
        "%%capture\nprint('hidden')",
        "import matplotlib.pyplot as plt\nplt.figure();",
        "\n\nimport time\ntime.clock() / 0",
        "print('not reached')",
    )
    (tmp_path / "work").mkdir()
    (tmp_path / "work/lesson.ipynb").write_text(text, "utf-16")
    done = launch("work/lesson.ipynb", "-x", work__helper="NAME = 'here'")
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "('here', ['-x'])"), done.stderr
    assert "hidden" not in done.stdout and "not reached" not in done.stdout
    assert done.stderr.splitlines()[:3] == [
        "Traceback (most recent call last):",
        '  File "lesson.ipynb, cell 5", line 4, in <module>',
        "    time.clock() / 0",
    ]
    assert done.stderr.endswith("  lesson.ipynb, cell 5:4: time.clock -> time.perf_counter\n")


def test_the_extension_lists_places_after_each_cell(python):
    done = python("script.py", script="""
        import numpy
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config
        shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        for cell in "%load_ext recntk", "import numpy as np\\nprint(np.int('3'))", "pass":
            shell.run_cell(cell, store_history=True)
    """)  # fmt: skip
    assert done.stdout == "3\n"
    assert done.stderr.splitlines()[1:] == ["  Cell In[2]:2: numpy.int -> int"]


def test_notebooks_of_format_3_and_other_languages():
    assert code_cells(b'{"worksheets": [{"cells": [{"cell_type": "code", "input": ["a\\n", "b"]}]}]}') == ["a\nb"]
    with pytest.raises(ValueError, match="language is C#"):
        code_cells(b'{"cells": [], "metadata": {"kernelspec": {"language": "C#"}}}')


WORDS = st.sampled_from(["cells", "worksheets", "cell_type", "code", "source", "input", "metadata", "kernelspec"])


@given(st.recursive(st.none() | st.integers() | WORDS, lambda parts: st.lists(parts) | st.dictionaries(WORDS, parts)))
def test_any_json_gives_cells_or_a_reason(content):
    try:
        assert all(isinstance(cell, str) for cell in code_cells(json.dumps(content).encode()))
    except ValueError as error:
        assert "not a notebook" in str(error)


@given(st.lists(st.text()), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_cells_come_back_as_written(sources, encoding):
    assert code_cells(notebook(*sources).encode(encoding)) == sources
