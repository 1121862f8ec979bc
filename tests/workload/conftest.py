import pytest

from hotshape import read_workload


@pytest.fixture
def save(tmp_path):
    def write(content, name="input"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)  # ext4 waits for the disk when a file is written over
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(save):
    return lambda content, name="input", **options: read_workload(save(content, name), **options)


@pytest.fixture
def only(read):
    """The one entry that this content holds."""

    def entry(content, name="input", **options):
        (found,) = read(content, name, strict=True, **options).entries
        return found

    return entry
