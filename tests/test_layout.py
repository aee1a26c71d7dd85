"""Conventions of the source tree that import-linter cannot check."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "gateway"
# Keywords in capitals, as store/ writes them, so that prose and HTTP's DELETE do not match.
SQL = re.compile(
    r"""\b(SELECT\s | INSERT\s+(OR|INTO)\b | REPLACE\s+INTO\b | UPDATE\s.*\bSET\b | DELETE\s+FROM\b | PRAGMA\s
    | (CREATE|ALTER|DROP)\s+(UNIQUE\s+)?(TABLE|INDEX|VIEW|TRIGGER)\b | WHERE\s | (ORDER|GROUP)\s+BY\b
    | IS\s+(NOT\s+)?NULL\b | BEGIN\s+IMMEDIATE\b | VACUUM\b)""",
    re.VERBOSE | re.DOTALL,
)


@pytest.fixture(scope="module")
def modules():
    return {path.relative_to(PACKAGE): ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")}


def lines_with_sql(tree):
    constants = [node for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    return [node.lineno for node in constants if isinstance(node.value, str) and SQL.search(node.value)]


def test_all_sql_is_in_the_store(modules):
    places = [(path, line) for path, tree in modules.items() for line in lines_with_sql(tree)]
    outside = [f"{path}:{line}" for path, line in places if path.parts[0] != "store"]
    assert places, "the pattern no longer finds the store's own SQL"
    assert outside == []


def test_no_public_class_name_is_used_twice(modules):
    homes = defaultdict(list)
    for path, tree in modules.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(str(path))
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}


def test_every_kind_of_finding_is_documented(modules):
    trees = [modules[Path(f"analysis/{name}.py")] for name in ("findings", "savings")]
    calls = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)]
    first_arguments = [call.args[0] for call in calls if ast.unparse(call.func) == "Advice"]
    constants = [node for argument in first_arguments for node in ast.walk(argument) if isinstance(node, ast.Constant)]
    manual = (PACKAGE.parent / "docs" / "reference" / "report.md").read_text(encoding="utf-8")
    assert constants
    assert [kind.value for kind in constants if f"`{kind.value}`" not in manual] == []


def test_only_wire_imports_a_protocols_folder():
    wire = PACKAGE / "wire"
    folders = "|".join(path.parent.name for path in wire.glob("*/__init__.py"))
    importing = re.compile(rf"gateway\.wire(\.|\s+import\s+(\([^)]*?|[\w, ]*?))\b({folders})\b")
    importers = {path for path in PACKAGE.rglob("*.py") if importing.search(path.read_text())}
    assert wire / "__init__.py" in importers
    assert {path for path in importers if wire not in path.parents} == set()
