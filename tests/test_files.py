import os

import pytest

from countfactor.files import atomic_path


def write(path, text="new"):
    with atomic_path(path) as partial:
        partial.write_text(text)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such permissions")
def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "model.h5"
    path.touch(0o600)
    write(path)
    assert path.read_text() == "new"
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_name_may_be_as_long_as_the_system_allows(tmp_path):
    write(tmp_path / ("x" * 250))
    assert [path.name for path in tmp_path.iterdir()] == ["x" * 250]


def test_errors_name_the_path_that_is_wrong(tmp_path):
    with pytest.raises(FileNotFoundError) as absent:
        write(tmp_path / "absent" / "model.h5")
    with pytest.raises(IsADirectoryError) as folder:
        write(tmp_path)
    assert absent.value.filename == str(tmp_path / "absent")
    assert folder.value.filename == str(tmp_path)
