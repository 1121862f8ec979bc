"""Rules that hold for the whole source."""

import ast
from collections import defaultdict

from hotshape.backends.registry import ALL_BACKENDS
from tests.support.cli import ROOT

PACKAGE = ROOT / "src" / "hotshape"
# The position of the mode among the arguments, and the mode without one.
OPENERS = {"open": (1, "r"), "fdopen": (1, "r"), "NamedTemporaryFile": (0, "b"), "TemporaryFile": (0, "b")}


def nodes(kind):
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, kind):
                yield f"{path.relative_to(PACKAGE)}:{node.lineno}", node


def uses_the_locales_encoding(call):
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    if "encoding" in keywords:
        return False
    if name in ("read_text", "write_text", "TextIOWrapper"):
        return len(call.args) < (1 if name == "read_text" else 2)
    if name in ("run", "Popen", "check_output"):
        return bool(keywords.keys() & {"text", "universal_newlines", "errors"})
    if name not in OPENERS or ast.unparse(call.func).endswith("session.open"):  # which opens devices
        return False
    position, default = OPENERS[name]
    if name == "open" and isinstance(call.func, ast.Attribute):
        position = 0  # Path.open, unless its first argument is no mode
        if call.args and not isinstance(call.args[0], ast.Constant):
            return False
    mode = keywords.get("mode") or (call.args[position:] or [ast.Constant(default)])[0]
    return isinstance(mode, ast.Constant) and "b" not in mode.value


def test_the_check_for_encodings_tells_right_from_wrong():
    wrong = [
        "p.read_text(errors='replace')",
        "p.write_text(t)",
        "p.open()",
        "open(p, 'w')",
        "run(c, text=True)",
    ]
    right = ["p.read_text('utf-8')", "p.open('rb')", "open(p, encoding='utf-8')", "run(c)", "os.open(p, 0)"]
    calls = {text: ast.parse(text, mode="eval").body for text in wrong + right}
    assert [text for text, call in calls.items() if uses_the_locales_encoding(call)] == wrong


def test_text_is_never_read_or_written_in_the_locales_encoding():
    assert [place for place, call in nodes(ast.Call) if uses_the_locales_encoding(call)] == []


def test_no_class_name_has_two_meanings():
    places = defaultdict(list)
    for place, node in nodes(ast.ClassDef):
        places[node.name].append(place)
    assert {name: found for name, found in places.items() if len(found) > 1} == {}


def back_end_name_tests():
    def names_one(node):
        texts = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
        return any(isinstance(text, str) and text.removesuffix(":") in ALL_BACKENDS for text in texts)

    def is_test(node):
        if isinstance(node, ast.Call):
            return getattr(node.func, "attr", None) == "startswith"
        return "backend" in ast.unparse(node)

    tests = nodes(ast.Compare | ast.Call)
    return [p for p, node in tests if not p.startswith("backends/") and is_test(node) and names_one(node)]


def test_only_back_ends_test_a_back_ends_name():
    assert back_end_name_tests() == []
