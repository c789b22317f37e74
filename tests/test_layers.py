"""Imports point one way, heavy libraries load only where they are used, and each geometry has one home."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

import detect_eval
from detect_eval.geometry import MODULES

PACKAGE = Path(detect_eval.__file__).parent
LAYERS = [
    {"errors", "arrays", "grouping", "mask_columns", "parallel", "tensors"},
    {"data", "options"},
    {"geometry"},
    {"strata"},
    {"protocols"},
    {"presets"},
    {"matching"},
    {"metrics", "io"},
    {"in_memory", "input_options", "defaults"},
    {"diagnosis", "scorecard", "admission", "scoreless"},
    {"loading", "report"},
    {"results", "classification"},
    {"scoring"},
    {"streaming", "distributed", "labellings"},
    {"evaluation"},
    {"analysis"},
    {"plots", "html"},
    {"browse"},
    {"cli", "compat", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
    for path in PACKAGE.rglob("*.py")
    if path != PACKAGE / "__init__.py"
}


def imports_of(module):
    """The package's modules that one imports anywhere: at the top, within a function, or only for type checkers."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("detect_eval"):
            for alias in node.names:
                whole = f"{node.module}.{alias.name}".removeprefix("detect_eval.")
                if alias.name != "__version__":
                    yield whole if whole in TREES else whole.rpartition(".")[0]


def layer_of(module):
    return "html" if module.startswith("report.html") else module.partition(".")[0]


def test_there_is_no_import_cycle():
    order = graphlib.TopologicalSorter({module: set(imports_of(module)) for module in TREES}).static_order()
    assert sorted(order) == sorted(TREES)


def test_imports_point_only_to_earlier_layers():
    backwards = [
        f"{module} imports {target}"
        for module in TREES
        for target in imports_of(module)
        if LEVEL[layer_of(target)] > LEVEL[layer_of(module)]
    ]
    assert backwards == []


def geometry_names_in(*nodes):
    return {own.value for node in nodes for own in ast.walk(node) if isinstance(own, ast.Constant)} & set(MODULES)


def branches_on_a_geometry(node):
    """Some are also the names of fields, so what they are compared with counts."""
    if isinstance(node, ast.Dict):
        return len(names := geometry_names_in(*filter(None, node.keys))) > 1 and not names <= {"bbox", "keypoints"}
    if isinstance(node, ast.Compare):
        parts = [node.left, *node.comparators]
    elif isinstance(node, ast.Match):
        parts = [node.subject, *(case.pattern for case in node.cases)]
    else:
        return False
    is_of_a_geometry = any("ioutype" in ast.unparse(part).lower().replace("_", "") for part in parts)
    return bool(geometry_names_in(*parts) & (set(MODULES) if is_of_a_geometry else {"segm", "obb"}))


@pytest.mark.parametrize("code", ["protocol.iou_type == 'bbox'", "kind in ('segm', 'x')", "{'obb': 1, 'bbox': 2}"])
def test_the_search_for_such_branches_finds_them(code):
    assert any(map(branches_on_a_geometry, ast.walk(ast.parse(code))))


def test_only_the_registry_knows_the_names_of_geometries():
    found = [
        f"{module}, line {node.lineno}"
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if module != "geometry" and branches_on_a_geometry(node)
    ]
    assert found == []


@pytest.mark.parametrize(
    ("program", "allowed"),
    [
        ("import detect_eval", set()),
        ("from detect_eval.cli import main; main(['--help'], standalone_mode=False)", {"click"}),
        ("import detect_eval.io.coco.workers", {"msgspec"}),
        ("from detect_eval import Evaluator, evaluate", {"numpy", "msgspec"}),
        ("from detect_eval import compare, explain", {"numpy", "msgspec", "scipy"}),
    ],
)
def test_libraries_load_only_where_they_are_used(program, allowed):
    libraries = "numpy msgspec click scipy matplotlib shapely pycocotools rich PIL yaml jinja2 pyarrow dask torch"
    libraries += " starlette uvicorn filelock"
    script = f"{program}; import sys; print(*sys.modules, file=sys.stderr)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr
    assert set(loaded.split()) & set(libraries.split()) <= allowed
