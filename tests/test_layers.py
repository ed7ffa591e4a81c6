"""Imports point down the table of packages in docs/architecture.md, and never go round in a circle."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src/worktop"


def rows():
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    table = page.partition("| In `src/worktop/` |")[2].partition("\n\n")[0]
    cells = [line.split("|")[1] for line in table.splitlines()[2:]]
    return {name: row for row, cell in enumerate(cells) for name in re.findall(r"`(\w+)(?:/|\.py)`", cell)}


def imported(node):
    """The parts of worktop that a module imports when it runs."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom) and node.module.startswith("worktop"):
        yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]
    for child in ast.iter_child_nodes(node):
        yield from imported(child)


def test_imports_point_down():
    row, upward = rows(), []
    for path in set(SOURCE.rglob("*.py")) - {SOURCE / "__init__.py"}:
        own = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        assert own in row, f"{own} has no row in docs/architecture.md"
        upward += [(path, name) for name in imported(ast.parse(path.read_bytes())) if row[name] < row[own]]
    assert upward == []


def test_no_modules_import_each_other():
    """An import inside a function or under TYPE_CHECKING counts too. A failure names the circle."""
    paths = {
        ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in SOURCE.rglob("*.py")
    }
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in paths else node.module for name in names}
    assert "worktop.engine" in graph["worktop"]
    TopologicalSorter(graph).prepare()


def test_the_planner_imports_nothing_that_does_io():
    """It reads what it needs from `Gathered`, and has the time as a value."""
    allowed = {"collections", "copy", "dataclasses", "datetime", "functools", "hashlib", "heapq", "itertools", "json"}
    allowed |= {"math", "msgspec", "re", "typing"}
    own = {"context", "formats", "tokens", "plugins", "settings", "errors", "text"}
    for path in (SOURCE / "context").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for name in [*names, *([node.module] if isinstance(node, ast.ImportFrom) else [])]:
                top, _, rest = name.partition(".")
                assert rest.partition(".")[0] in own if top == "worktop" else top in allowed, f"{path} imports {name}"
