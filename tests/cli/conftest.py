import pytest

from recntk.cli import main


@pytest.fixture
def recntk(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder, checks its exit status, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        printed = capsys.readouterr()
        run.notes = printed.err
        assert ended.value.code == status, printed.err
        if status == 1:
            assert printed.err.splitlines()[-1].startswith("recntk: ") and "Traceback" not in printed.err
        return printed.err if status else printed.out

    return run
