"""A kernel's text for one case and configuration, and the fingerprint of all that it is made from."""

import ast
import functools
import inspect
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

import hotshape
from hotshape.backends.source.definition import Case, Kernel, Params
from hotshape.errors import InputError
from hotshape.support.digests import digest

_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">\n]+)[">]', re.MULTILINE)


class Code:
    """Paths count from the tuner's folder. Raises InputError."""

    def __init__(self, kernel: Kernel, file: Path) -> None:
        self.kernel, self.file = kernel, file
        given = kernel.source or kernel.template or ""
        self._text, self.prelude = self._read(given), self._read(kernel.prelude)
        self._origin = given.name if isinstance(given, Path) else "source"
        sources = [file.parent / part for part in (given, kernel.prelude) if isinstance(part, Path)]
        own = [source.parent for source in sources]
        flags = re.findall(r"(?:^|\0)-I\0?([^\0]+)", "\0".join(kernel.flags))
        self.folders = list(dict.fromkeys([*own, file.parent, *(file.parent / flag for flag in flags)]))
        headers = self._headers()
        self.included = digest(list(headers.values()))
        self.files = [file, *sources, *headers]
        self._template = None if kernel.template is None else self._parsed()

    @functools.cached_property
    def fingerprint(self) -> str:
        """Covers the tuner too, whose arguments and reference decide what a trial means; not its comments."""
        kernel, files = self.kernel, [self.file]
        if kernel.language == "triton":
            files.append(Path(inspect.getfile(kernel.function.fn)))
        scripts = [ast.unparse(ast.parse(file.read_bytes())) for file in files]
        # Stored keys of the built-in tuners hold the module names of release 0.1.0.
        scripts = [
            text.replace("from hotshape.backends.source.", "from hotshape.kernels.") for text in scripts
        ]
        parts = [kernel.language, self._text, self.prelude, self.included, kernel.flags]
        return digest([*parts, scripts, hotshape.__version__])

    def text(self, case: Case, params: Params) -> str:
        """Without the prelude. It leaves no macro behind, so several can share a file."""
        values = {**case.types, **params}
        if self._template:
            return self._rendered(self._template, {**values, "parameters": params})
        defines = (f"#define {name} {int(v) if isinstance(v, bool) else v}\n" for name, v in values.items())
        undefines = (f"#undef {name}\n" for name in values)
        return "".join([*defines, f'#line 1 "{self._origin}"\n', self._text, "\n", *undefines])

    def _read(self, given: str | Path) -> str:
        if isinstance(given, str):
            return given
        path = self.file.parent / given
        try:
            return path.read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            raise InputError(f"{self.file}: cannot read {path}: {error.strerror}; mend the path.") from error

    def _parsed(self) -> jinja2.Template:
        try:
            return jinja2.Environment(undefined=jinja2.StrictUndefined).from_string(self._text)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(f"{self.file}: line {error.lineno} of the template: {error.message}") from error

    def _rendered(self, template: jinja2.Template, values: Mapping[str, Any]) -> str:
        try:
            return template.render(values) + "\n"
        except Exception as error:  # a template can calculate, and so fail in any way
            raise InputError(f"the template cannot be filled in: {error}") from error

    def _headers(self) -> dict[Path, bytes]:
        """Those that it includes from its own folders and those of -I, however deep."""
        found: dict[Path, bytes] = {}
        waiting = [(self.folders[0], f"{self.prelude}\n{self._text}".encode())]
        while waiting:
            beside, text = waiting.pop()
            for name in _INCLUDE.findall(text):
                places = (folder / name.decode(errors="replace") for folder in (beside, *self.folders))
                if (path := next((p.resolve() for p in places if p.is_file()), None)) and path not in found:
                    found[path] = path.read_bytes()
                    waiting.append((path.parent, found[path]))
        return found
