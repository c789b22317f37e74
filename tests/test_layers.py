"""Imports point one way, and heavy libraries load only where they are used."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import detect_eval

PACKAGE = Path(detect_eval.__file__).parent
LAYERS = [
    {"errors", "arrays", "parallel"},
    {"geometry", "counts"},
    {"data", "protocols"},
    {"io"},
    {"matching", "classification"},
    {"curves", "pr_curve", "operating", "summary"},
    {"diagnosis"},
    {"loading", "results", "evaluation"},
    {"analysis", "streaming", "distributed"},
    {"plots", "report"},
    {"cli", "compat", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
# A result prints as its report, and ``evaluate`` hands a cluster run over. Both import only when they are called.
ON_CALL = {"report": {"__repr__", "__str__", "_repr_html_"}, "distributed": {"evaluate_each"}}


def imports(node, function=None):
    """The layer of each import of the package, with the function that it stands in."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ImportFrom) and (child.module or "").startswith("detect_eval"):
            for name in child.module.split(".")[1:2] or [alias.name for alias in child.names]:
                if name != "__version__":
                    yield name, function
        yield from imports(child, child.name if isinstance(child, ast.FunctionDef) else function)


def test_imports_point_only_to_earlier_layers():
    backwards = [
        f"{path.relative_to(PACKAGE)} imports {target}"
        for path in PACKAGE.rglob("*.py")
        if (own := path.relative_to(PACKAGE).parts[0].removesuffix(".py")) != "__init__"
        for target, function in imports(ast.parse(path.read_text(encoding="utf-8")))
        if LEVEL[target] > LEVEL[own] and function not in ON_CALL.get(target, ())
    ]
    assert backwards == []


@pytest.mark.parametrize(
    ("program", "allowed"),
    [
        ("import detect_eval", set()),
        ("from detect_eval.cli import main; main(['--help'], standalone_mode=False)", {"click"}),
        ("import detect_eval.io.coco.workers", {"msgspec"}),
        ("from detect_eval import Evaluator, compare, evaluate", {"numpy", "msgspec"}),
    ],
)
def test_libraries_load_only_where_they_are_used(program, allowed):
    libraries = "numpy msgspec click scipy matplotlib shapely pycocotools rich PIL yaml jinja2 pyarrow dask torch"
    script = f"{program}; import sys; print(*sys.modules, file=sys.stderr)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr
    assert set(loaded.split()) & set(libraries.split()) <= allowed
