"""`kernel export --format rocprim`: the form of ROCm 6.4, and the names that rocPRIM knows."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from hotshape import HotshapeError, export_kernels
from hotshape.backends.source.builtin.rocprim import HEADERS
from hotshape.backends.source.outputs.rocprim_header import MARK, file_name
from tests.backends.source.test_builtin import code_of, need
from tests.backends.source.test_export import block, holds, write_result

INCLUDE = Path(os.environ.get("HOTSHAPE_UPSTREAM_ROCPRIM", ""))  # the folder that holds rocprim/
SHIPPED = """// The owner's licence.
#include <type_traits>
namespace rocprim {
struct empty_type {};
using std::is_floating_point;
enum class target_arch { gfx90a, gfx942 };
template<int threads, int> struct merge_config { static constexpr int block_size = threads; };

template<unsigned int arch, class key_type, class value_type, class enable = void>
struct default_merge_config : merge_config<1, 1>
{};

// Based on key_type = int, value_type = empty_type
template<class key_type, class value_type>
struct default_merge_config<static_cast<unsigned int>(target_arch::gfx90a), key_type, value_type,
    std::enable_if_t<(!is_floating_point<key_type>::value && sizeof(key_type) == 4
                      && std::is_same<value_type, empty_type>::value)>>
    : merge_config<192, 2>
{};
}
"""
PICK = """using namespace rocprim; template <target_arch a, class... T>
constexpr int threads = default_merge_config<static_cast<unsigned>(a), T...>::block_size;"""


@pytest.fixture
def shipped(tmp_path):
    (folder := tmp_path / "device/detail/config").mkdir(parents=True)
    (tmp_path / "device/config_types.hpp").write_text("gfx90a = 910, gfx942 = 942,")
    (folder / "device_merge.hpp").write_text(SHIPPED)
    return folder


def export(results, existing, **options):
    [header] = export_kernels(results, results.parent / "new", format="rocprim", existing=existing, **options)
    return header


def test_rocm_6s_header_is_edited_by_class_of_type_and_keeps_earlier_winners(tmp_path, shipped):
    export(write_result(tmp_path / "a", "gfx90a", "unsigned", "empty_type", block(256)), shipped)
    export(write_result(tmp_path / "b", "gfx942", "float", "int8_t", block(512)), shipped)
    header = export(write_result(tmp_path / "c", "gfx942", "short", "int", block(64)), None)
    assert header.read_text().startswith(f"{MARK}\n\n// The owner's licence.")
    holds(
        header,
        "threads<target_arch::gfx90a, int, empty_type> == 256",
        "threads<target_arch::gfx942, float, char> == 512",
        "threads<target_arch::gfx942, float, empty_type> == 1",
        "threads<target_arch::gfx942, short, float> == 64",
        preamble=PICK,
    )


@pytest.mark.parametrize(("fastest_ms", "threads"), [(0.99, 192), (0.9, 256)])
def test_an_unconfirmed_result_needs_a_margin_in_that_form_too(tmp_path, shipped, fastest_ms, threads):
    cache = {f"{b},2": {"block_size_x": b, "ipt": 2, "time": ms} for b, ms in ((192, 1), (256, fastest_ms))}
    head = {"arch_name": "gfx90a", "algo_name": "device_merge", "key_type": "int", "value_type": "empty_type"}
    document = {**head, "tune_params_keys": ["block_size_x", "ipt"], "cache": cache}
    (path := tmp_path / "a_cache.json").write_text(json.dumps(document))
    assert f": merge_config<{threads}, 2>" in export(path, shipped).read_text()


@pytest.mark.parametrize(
    ("arch", "winner", "edit", "complaint"),
    [
        ("gfx950", block(64), str, "does not know gfx950"),
        ("gfx90a", {"threads": 64}, str, "does not fit device_merge.hpp"),
        ("gfx90a", block("1> x; //"), str, "no name in C"),
        ("gfx90a", block(64), lambda text: text.replace("// Based on", "//"), "without its `// Based on`"),
        (
            "gfx90a",
            block(64),
            lambda text: text.replace("_merge_", "_scan_"),
            "does not define default_merge",
        ),
    ],
)
def test_what_would_not_compile_in_that_form_is_refused(tmp_path, shipped, arch, winner, edit, complaint):
    (shipped / "device_merge.hpp").write_text(edit(SHIPPED))
    with pytest.raises(HotshapeError, match=complaint):
        export(write_result(tmp_path / "a", arch, "int", "int", winner), shipped)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("arch", "gpu", "complaint"),
    [("gfx950", "mi355x", "no GPU named mi355x.*mi350x"), ("gfx941", None, "gfx941, which rocPRIM lacks")],
)
def test_names_that_rocprim_lacks_are_refused(tmp_path, arch, gpu, complaint):
    with pytest.raises(HotshapeError, match=complaint):
        export(write_result(tmp_path / "a", arch, "int", "int", block(64)), None, gpu=gpu)


def test_a_later_releases_names_are_taken_from_its_header(tmp_path):
    (later := tmp_path / "later.hpp").write_text("// TARGET: {'gen': 'x1', 'arch': 'gfx1300', 'gpu': 'mi9'}")
    header = export(write_result(tmp_path / "a", "gfx1300", "int", "int", block(64)), later, gpu="mi9")
    assert (
        "gen::x1, target_arch::gfx1300, gpu::mi9" in header.read_text() and "{{64, 4}}" in header.read_text()
    )


def test_without_a_shipped_header_it_warns_which_form_it_writes(tmp_path):
    warnings, results = [], write_result(tmp_path / "a", "gfx1250", "int", "int", block(64))
    assert "gen::cdna5, target_arch::gfx1250" in export(results, None, warn=warnings.append).read_text()
    assert any("will not compile in ROCm 6.4" in warning for warning in warnings)


@pytest.mark.upstream
@pytest.mark.skipif(not (INCLUDE / "rocprim").is_dir(), reason="HOTSHAPE_UPSTREAM_ROCPRIM holds no rocprim/")
@pytest.mark.parametrize("name", HEADERS)
def test_a_real_header_comes_back_whole_and_rocprim_picks_the_winners(tmp_path, name):
    known, kernel = HEADERS[name], code_of(name, 1).kernel
    config = shutil.copytree(INCLUDE / "rocprim", tmp_path / "rocprim") / "device/detail/config"
    (results := tmp_path / "results").mkdir()
    original = (config / file_name(name)).read_text()
    # The first has an entry for every case, the second for some, and the third none.
    archs = ("gfx90a", "gfx1200", "gfx900")
    targets = [(arch, case) for arch in archs for case in kernel.cases]

    def exported(winner):
        for number, (arch, case) in enumerate(targets):
            verdict = {
                "types": case.types,
                "status": "improved" if winner else "default_kept",
                "winner": winner,
            }
            document = {
                "arch_name": arch,
                "algo_name": name,
                "hotshape": {"schema": 1, **verdict},
                "cache": {},
            }
            (results / f"{number}_cache.json").write_text(json.dumps(document))
        return export(results, config)

    assert exported(None).read_text() == f"{MARK}\n\n{original}"
    winner = {parameter: values[0] for parameter, values in kernel.parameters.items()} | {"ipt": 3}
    once = exported(winner).read_text()
    assert exported(winner).read_text() == once
    (config / file_name(name)).write_text(once)
    struct = f"rocprim::detail::default_{known.stem.removeprefix('device_')}_config"
    claims = (
        f"static_assert(std::is_base_of_v<{known.config.format_map(winner)}, "
        f"{struct}<unsigned(rocprim::detail::target_arch::{arch}), {', '.join(case.types.values())}>>);"
        for arch, case in targets
    )
    lines = ["#include <rocprim/rocprim.hpp>", "using namespace rocprim;", *claims]
    (source := tmp_path / "check.hip").write_text("\n".join(lines))
    flags = ["-std=c++17", "--offload-arch=gfx90a", "--cuda-host-only", "-c", f"-I{tmp_path}"]
    subprocess.run([*need("hipcc"), *flags, source], cwd=tmp_path, check=True)
