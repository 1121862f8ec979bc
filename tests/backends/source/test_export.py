"""`kernel export`: headers that compile, pick what was confirmed, and lose nothing when they are updated."""

import json
import subprocess

import pytest

from hotshape import HotshapeError, export_kernels
from hotshape.backends.source.outputs.rocprim_header import MARK
from tests.backends.source.support import problems, tune, write_tuner
from tests.backends.source.test_builtin import need
from tests.support.cli import hotshape

# What a header in rocPRIM's form takes from the library.
ROCPRIM = """
#pragma once
#include <type_traits>
#define BEGIN_ROCPRIM_NAMESPACE namespace rocprim {
#define END_ROCPRIM_NAMESPACE }
namespace rocprim {
struct empty_type {};
using std::is_floating_point;
namespace detail {
enum class gen { unknown, gcn5, cdna2, cdna3 };
enum class target_arch { unknown, gfx906, gfx90a, gfx942 };
enum class gpu { generic, mi210 };
enum class rep { amdgcn };
template <gen, target_arch, gpu, rep> struct comp_target {};
template <class...> struct comp_targets {};
struct merge_config_params { struct { int block_size, items; } kernel; };
template <class, class> constexpr merge_config_params merge_config_params_base() { return {{1, 1}}; }
}}
"""
SHIPPED = """
// TARGET: {'gen': 'cdna2', 'arch': 'gfx90a', 'rep': 'amdgcn',
// 'gpu': 'mi210'}
    // CONFIG: {'key_type': 'int', 'value_type': 'empty_type',
    // 'block_size_x': 192, 'ipt': 2}
    // CONFIG: {'key_type': 'double', 'value_type': 'int8_t', 'block_size_x': 320, 'ipt': 2}
// TARGET: {'gen': 'gcn5', 'arch': 'gfx906', 'rep': 'amdgcn', 'gpu': 'generic'}
    // CONFIG: {'key_type': 'int', 'value_type': 'empty_type', 'block_size_x': 64, 'ipt': 2}
"""


def write_result(folder, arch, key, value, winner, language="hipcc", **fields):
    verdict = {
        "schema": 1,
        "language": language,
        "types": {"key_type": key, "value_type": value},
        "status": "improved" if winner else "default_kept",
        "winner": winner,
    }
    folder.mkdir(exist_ok=True)
    document = {"arch_name": arch, "algo_name": "device_merge", "hotshape": verdict | fields, "cache": {}}
    (folder / f"device_merge_{arch}_{key}_{value}_cache.json").write_text(json.dumps(document))
    return folder


def block(threads):
    return {"block_size_x": threads, "ipt": 4}


def holds(header, *claims, preamble=""):
    source = f'#include "{header}"\n{preamble}\n' + "".join(f"static_assert({c});\n" for c in claims)
    subprocess.run(
        ["c++", "-std=c++17", "-fsyntax-only", "-x", "c++", "-"], input=source, text=True, check=True
    )


def test_a_parameter_does_not_take_the_place_of_the_headers_own_members(tmp_path):
    params = {"tuned": 0, "tuned_": 5, "least_bytes": 7}
    results = write_result(tmp_path / "out", "x86_64", "int", "int", params, "c", default=params)
    (header,) = export_kernels(results, tmp_path / "include")
    config = "using C = hotshape::device_merge_config<hotshape::arch::x86_64, int, int>;"
    claims = ("C::tuned", "C::tuned__ == 0", "C::tuned_ == 5", "C::least_bytes == 0", "C::least_bytes_ == 7")
    holds(header, *claims, preamble=config)


def test_a_tuned_kernel_is_exported_and_the_default_stays_where_it_is_not_beaten(tmp_path):
    changes = 'cases=[Case(types={"T": t}, sizes={"bytes": 512}) for t in ("int", "double")]'
    tuner = write_tuner(tmp_path, body="wait_us(sizeof(T) == 4 || US == 300 ? US : 3000);", changes=changes)
    assert [each["status"] for each in problems(tune(tmp_path, tuner))] == ["improved", "default_kept"]
    done = hotshape("kernel", "export", tmp_path, "-o", tmp_path / "include")
    (arch,) = {json.loads(path.read_text())["arch_name"] for path in tmp_path.glob("*_cache.json")}
    holds(
        done.stdout.strip(),
        f"twice_config<arch::{arch}, int>::US == 20",
        f"!twice_config<arch::{arch}, double>::tuned && twice_config<arch::{arch}, double>::US == 300",
        "twice_config<void, int>::US == 300",
        preamble="using namespace hotshape;",
    )


def test_an_update_keeps_other_architectures_and_unfinished_cases(tmp_path):
    first = write_result(tmp_path / "a", "gfx90a", "int", "empty_type", block(128))
    write_result(first, "gfx942", "int", "empty_type", block(192))
    write_result(first, "gfx942", "short", "int", block(320))
    write_result(first, "gfx942", "rocprim::half", "int", block(64))
    second = write_result(tmp_path / "b", "gfx942", "int", "empty_type", block(256))
    write_result(second, "gfx942", "short", "int", None, status="out_of_budget")
    for results in (first, second):
        (header,) = export_kernels(results, tmp_path / "merge.hpp")
    holds(
        header,
        "device_merge_config<arch::gfx90a, int, empty_type>::block_size_x == 128",
        "device_merge_config<arch::gfx942, int, empty_type>::block_size_x == 256",
        "device_merge_config<arch::gfx942, short, int>::block_size_x == 320",
        "!device_merge_config<arch::gfx90a, short, int>::tuned",
        preamble="using namespace hotshape;",
    )


def test_the_benchmarks_program_compiles_with_an_exported_cub_header(tmp_path):
    from benchmarks.primitives import build_check
    from hotshape import Case

    need("nvcc")
    winner = {**block(256), "load": "ldg", "store": "vectorize"}
    write_result(tmp_path, "sm_90", "__half", "short", winner, "nvcc", least_bytes=2**23)
    (header,) = export_kernels(tmp_path, tmp_path)
    case = Case(types={"key_type": "__half", "value_type": "short"}, sizes={"bytes": 4096})
    program, keys, _ = build_check("device_merge", case, header, "sm_90", tmp_path / "check")
    assert b"merge_hub" in program.read_bytes() and keys.stat().st_size == 2048


def test_rocprims_form_has_type_classes_and_a_fall_back_and_keeps_what_is_shipped(tmp_path):
    folder = tmp_path / "device" / "detail" / "config"
    folder.mkdir(parents=True)
    (tmp_path / "config.hpp").write_text(ROCPRIM)
    for name in ("type_traits", "device/config_types", "device/detail/device_config_helper"):
        (tmp_path / f"{name}.hpp").touch()
    (shipped := tmp_path / "shipped.hpp").write_text(SHIPPED)
    results = write_result(tmp_path / "results", "gfx90a", "int", "empty_type", None)
    write_result(results, "gfx90a", "int", "int8_t", block(512))
    write_result(results, "gfx90a", "double", "int8_t", block(768))
    (header,) = export_kernels(results, folder, format="rocprim", existing=shipped, gpu="mi210")
    text = header.read_text()
    assert export_kernels(results, folder, format="rocprim", gpu="mi210")[0].read_text() == text
    holds(
        header,
        "threads<Mi210, unsigned, empty_type> == 192",
        "threads<Mi210, int, char> == 512 && threads<Mi210, double, char> == 768",
        "threads<Mi210, float, char> == 1 && threads<Mi210, short, char> == 1",
        "threads<Mi210, double, empty_type> == 1",
        "threads<Any<gen::gcn5, target_arch::gfx906>, int, empty_type> == 64",
        "threads<Any<gen::unknown, target_arch::unknown>, int, char> == 512",
        preamble="""using namespace rocprim; using namespace detail; merge_targets all;
        using Mi210 = comp_target<gen::cdna2, target_arch::gfx90a, gpu::mi210, rep::amdgcn>;
        template <gen g, target_arch a> using Any = comp_target<g, a, gpu::generic, rep::amdgcn>;
        template <class... T> constexpr int threads = merge_config_picker<T...>().kernel.block_size;""",
    )


@pytest.mark.parametrize(("fastest_ms", "threads"), [(0.99, 192), (0.9, 256)])
def test_rocprims_own_results_replace_a_shipped_entry_only_by_a_margin(fastest_ms, threads, tmp_path):
    cache = {f"{b},2": {"block_size_x": b, "ipt": 2, "time": ms} for b, ms in ((192, 1), (256, fastest_ms))}
    head = {"arch_name": "gfx90a", "algo_name": "device_merge", "key_type": "int", "value_type": "empty_type"}
    document = {**head, "gpu": "mi210", "tune_params_keys": ["block_size_x", "ipt"], "cache": cache}
    (tmp_path / "a_cache.json").write_text(json.dumps(document), "utf-8-sig")  # as Notepad saves it
    (tmp_path / "device_merge.hpp").write_text(SHIPPED)
    warnings = []
    (header,) = export_kernels(
        tmp_path, tmp_path / "new", format="rocprim", existing=tmp_path, warn=warnings.append
    )
    assert f"{{{{{threads}, 2}}}}" in header.read_text() and "unverified" in warnings[0]


@pytest.mark.parametrize(
    ("changes", "present", "format", "complaint"),
    [
        ({"schema": 2}, None, "cpp", "newer hotshape"),
        ({"types": {"T": "int> x; //"}}, None, "cpp", "no name in C"),
        ({"status": "failed"}, None, "cpp", "no finished result"),
        ({}, "int mine;", "cpp", "not a header that hotshape wrote"),
        ({}, "// device_merge: written by `hotshape kernel export`, format 2.", "cpp", "newer hotshape"),
        (
            {},
            "// Mine.\n// device_merge: written by `hotshape kernel export`, format 1.",
            "cpp",
            "not a header",
        ),
        ({}, SHIPPED, "rocprim", "not a header that hotshape wrote.*--existing"),
        ({}, MARK, "rocprim", "no TARGET comment"),
        ({}, MARK + "\n// TARGET: {'gen'", "rocprim", "line 2"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_overwritten(changes, present, format, complaint, tmp_path):
    header = write_result(tmp_path, "gfx942", "int", "int", block(64), **changes) / "device_merge.hpp"
    if present:
        header.write_text(present)
    with pytest.raises(HotshapeError, match=complaint):
        export_kernels(tmp_path, tmp_path, format=format)
    assert (header.read_text() if header.exists() else None) == present
