"""Finding `tuning_<name>.py` files, and loading the kernels that they declare."""

import ast
import contextlib
import functools
import re
import sys
import traceback
import types
from collections.abc import Iterable, Sequence
from pathlib import Path

from hotshape.backends.source.builtin import rocprim
from hotshape.backends.source.definition import Kernel
from hotshape.errors import HotshapeError, InputError
from hotshape.support.digests import digest

BUILT_IN = Path(__file__).with_name("builtin")
_FILE_NAME = re.compile(r"tuning_([A-Za-z_]\w*)\.py", re.ASCII)
_PORTING = (
    "is a rocPRIM Tuner class, which hotshape does not run. To port it, assign a hotshape.Kernel with "
    'language="hipcc" to `kernel`: _get_tune_params becomes `parameters`, _get_restrictions `restrictions`, '
    "each tune_type call one of `cases`, the Jinja wrapper `template`, and _allocate_device_memory "
    "`arguments`; then add `reference` and `default`. See docs/coming-from.md, and for a model "
    f"{BUILT_IN / 'tuning_device_merge.py'}."
)


def find_tuners(paths: Sequence[Path], built_in: bool = True) -> dict[str, Path]:
    """Files by name, none of them run. A user's tuner replaces a built-in one of its name."""
    own: dict[str, Path] = {}
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist; give a tuning_<name>.py or a folder of them.")
        if not (found := _named(path.glob("tuning_*.py") if path.is_dir() else [path])):
            raise InputError(f"{path} holds no tuner; name the file tuning_<name>.py, with a C name.")
        for name, file in found.items():
            if own.setdefault(name, file) != file:
                raise InputError(f"{own[name]} and {file} are both the tuner {name}; rename one.")
    return (_named(BUILT_IN.iterdir()) if built_in else {}) | own


def listing(names: Iterable[str]) -> str:
    return "\n".join(["Available algorithms:", *(f"  - {name}" for name in names)])


def select(tuners: dict[str, Path], pattern: str) -> dict[str, Path]:
    """Raises HotshapeError with status 1, as rocPRIM's driver has it."""
    try:
        chosen = {name: file for name, file in tuners.items() if pattern and re.search(pattern, name)}
    except (re.error, OverflowError) as error:
        complaint = f"is no regular expression ({error})"
    else:
        if chosen:
            return chosen
        complaint = "selects no algorithm"
    raise HotshapeError(f"--algo-regex {pattern!r} {complaint}.\n{listing(tuners)}")


def load(file: Path) -> tuple[Kernel, ...]:
    """A tuner's kernels: one, or one for each kind of device. Raises InputError."""
    try:
        return _load(file, file.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from error


def explain(error: BaseException, file: Path) -> str:
    """An exception from a tuner's code, with the line of the tuner that it came through."""
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(file)]
    cause = str(error) if isinstance(error, HotshapeError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename == str(file):
        lines, cause = [error.lineno], error.msg
    return f"{file}{f', line {lines[-1]}' if lines else ''}: {cause.rstrip('.')}"


@functools.cache
def _load(file: Path, text: bytes) -> tuple[Kernel, ...]:
    # Run from its text, so that nothing is written beside it and no stale bytecode is taken for it.
    module = types.ModuleType(f"{file.stem}_{digest(str(file))}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    if file.parent != BUILT_IN and str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # for the modules beside it
    try:
        tree = ast.parse(text, str(file))
        # Before it runs, because its imports of rocPRIM's scripts would fail first.
        if not (ported := next((n for n in tree.body if _is_tuner_class(n)), None)):
            with contextlib.redirect_stdout(sys.stderr):
                exec(compile(tree, str(file), "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        raise InputError(f"{explain(error, file)}.") from error
    if ported:
        raise InputError(f"{file}, line {ported.lineno}: this {_PORTING}")
    declared = getattr(module, "kernel", None)
    kernels = tuple(declared) if isinstance(declared, list | tuple) else (declared,)
    if not kernels or not all(isinstance(kernel, Kernel) for kernel in kernels):
        raise InputError(f"{file} declares no kernel; assign a hotshape.Kernel to the name `kernel`.")
    added = rocprim.KERNELS.get(file.stem.removeprefix("tuning_")) if file.parent == BUILT_IN else None
    return tuple(kernel for kernel in (*kernels, added) if kernel)


def _is_tuner_class(node: ast.stmt) -> bool:
    return isinstance(node, ast.ClassDef) and node.name == "Tuner"


def _named(files: Iterable[Path]) -> dict[str, Path]:
    return {
        match[1]: file.parent.resolve() / file.name
        for file in sorted(files)
        if (match := _FILE_NAME.fullmatch(file.name))
    }
