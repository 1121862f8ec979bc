"""`kernel tune --scheduler`: a tuner travels to a machine that does not have its files."""

import shutil

import msgspec
import pytest

from hotshape.backends.source.discovery import cluster_request, offered_specs, worker_specs
from hotshape.backends.source.measuring.backend import SourceBackend
from hotshape.backends.source.tuners import BUILT_IN, load
from hotshape.errors import UnavailableError
from tests.backends.source.support import outcomes, problems, tune, write_tuner


@pytest.fixture
def tuner(tmp_path):
    """With a source file, a header in another folder, a module, and a file that it does not use."""
    for folder in ("project/tuners", "project/include"):
        (tmp_path / folder).mkdir(parents=True)
    folder, module = tmp_path / "project" / "tuners", f"default_of_{abs(hash(tmp_path))}"
    (folder.parent / "include" / "pause.h").write_text("#define PAUSE(us) wait_us(us)\n")
    (folder / "prelude.h").write_text("#include <pause.h>\n")
    (folder / f"{module}.py").write_text("DEFAULT = {'US': 300}\n")
    (folder / "private.py").write_text("")
    changes = f"""prelude=__import__("pathlib").Path("prelude.h"), flags=["-I../include"],
        default=__import__("{module}").DEFAULT"""
    return write_tuner(folder, body="if (US == 400) *(volatile int *)0 = 1; PAUSE(US);", changes=changes)


def test_a_kernel_is_tuned_on_a_dask_worker_from_its_own_copy(sandbox, dask, tuner, tmp_path):
    worker = dask.worker(HOTSHAPE_CACHE=tmp_path / "theirs")
    tuners = tune(tmp_path / "output", tuner, "--scheduler", dask.address, "--strategy", "brute_force")
    (problem,), (device,) = problems(tuners), tuners["twice"]["result"]["devices"]
    assert problem["winner"]["params"] == {"US": 20} and problem["winner"]["device"].endswith("/cpu:0")
    assert outcomes(tmp_path / "output") == {"20": "ok", "300": "ok", "400": "crashed"}
    assert device["details"]["tuner"].startswith(str(tmp_path / "theirs"))
    assert worker.poll() is None


def sent(request):
    return msgspec.json.decode(msgspec.json.encode(request))


def test_a_bundle_holds_what_the_tuner_needs_and_no_more(tuner, tmp_path, monkeypatch):
    monkeypatch.setenv("HOTSHAPE_CACHE", str(tmp_path / "theirs"))
    request = cluster_request(tuner, load(tuner), "0", None)[1]
    names = sorted(name.partition("_")[0] for name in request["bundle"].files)
    assert names == ["include/pause.h", "tuners/default", "tuners/prelude.h", "tuners/tuning"]
    shutil.rmtree(tmp_path / "project")
    (spec,) = offered_specs(**sent(request))
    assert (spec.device, spec.options["file"].endswith("tuners/tuning_twice.py")) == ("cpu:0", True)


@pytest.mark.parametrize(("devices", "language"), [(None, "nvcc"), ("0", "nvcc"), ("hip:all", "hipcc")])
def test_devices_choose_among_a_built_in_tuners_kernels(devices, language):
    file = BUILT_IN / "tuning_device_merge.py"
    code, request = cluster_request(file, load(file), devices, None)
    assert (code.kernel.language, request["bundle"].files) == (language, {})
    assert request["bundle"].unpack() == file


def test_a_worker_refuses_code_that_has_changed_since_the_run_began(tuner):
    (spec,) = worker_specs(tuner, load(tuner), "0", None)[1]
    (tuner.parents[1] / "include" / "pause.h").write_text("#define PAUSE(us)\n")
    with pytest.raises(UnavailableError, match="not as it was"):
        SourceBackend(spec.device, **spec.options)
