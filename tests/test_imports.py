import ast
import re
import subprocess
import sys
import tomllib
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import vadscore
from tests.factories.runs import write_run
from tests.factories.videos import write_clip

# A package may import from itself and from the lines below. Packages on the same line must not import each other.
LAYERS = [
    "cli",
    "server",
    "report",
    "bench",
    "engine.descriptions",
    "engine.live engine.images engine.cluster engine.clips",
    "engine.scorer engine.search engine.exporting engine.demo",
    "engine.scoring",
    "engine.generative engine.dual_encoder engine.regions",
    "engine.backends",
    "engine.video",
    "events",
    "export",
    "models",
    "scores",
    "store",
    "kernels",
    "network",
    "errors messages",
]
DEPTHS = {package: depth for depth, line in enumerate(LAYERS) for package in line.split()}
ROOT = Path(vadscore.__file__).parent
SERVER_LIBRARIES = {"fastapi", "pydantic", "starlette", "uvicorn"}


def iterate_imports(node, is_runtime=True):
    """Yield each dotted name that `node` imports, and whether that import is outside `if TYPE_CHECKING`."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        assert not getattr(node, "level", 0), f"relative import on line {node.lineno}"
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        yield from ((prefix + alias.name, is_runtime) for alias in node.names)
    is_type_checking = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in ast.iter_child_nodes(node):
        yield from iterate_imports(child, is_runtime and not (is_type_checking and child in node.body))


def get_module_name(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


@cache
def read_imports():
    """Return the results of `iterate_imports` by the name of the importing module."""
    return {get_module_name(path): list(iterate_imports(ast.parse(path.read_text()))) for path in ROOT.rglob("*.py")}


def get_layer_name(module_name):
    parts = module_name.split(".")[1:]
    return ".".join(parts[:2]) if parts[0] == "engine" else parts[0]


def test_imports_between_packages_point_down():
    upward_imports = []
    for module, imports in read_imports().items():
        for name, _ in imports:
            if name.startswith("vadscore.") and module not in ("vadscore", "vadscore.__main__"):
                layer = get_layer_name(module)
                imported_layer = get_layer_name(name)
                if imported_layer != layer and DEPTHS[imported_layer] <= DEPTHS[layer]:
                    upward_imports.append(f"{module}: {name}")
    assert not upward_imports


def test_imports_between_modules_have_no_cycle():
    modules = {*read_imports(), *map(get_module_name, ROOT.rglob("*.pyx"))}
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name, is_runtime in imports if is_runtime}
        for module, imports in read_imports().items()
    }
    assert set(TopologicalSorter(graph).static_order()) >= set(graph)  # A cycle raises CycleError, which lists it.


def test_iterate_imports_counts_functions_but_not_type_checking():
    code = "if TYPE_CHECKING:\n import a\nelse:\n import b\ndef load():\n from c import d"
    assert list(iterate_imports(ast.parse(code))) == [("a", False), ("b", True), ("c.d", True)]


def test_imported_libraries_are_declared_dependencies():
    project = tomllib.loads((ROOT.parent / "pyproject.toml").read_text())["project"]
    extras = [line for extra, lines in project["optional-dependencies"].items() if extra != "dev" for line in lines]
    declared = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in (*project["dependencies"], *extras)}
    distributions = {"PIL": "pillow", "cv2": "opencv_python_headless", "google": "protobuf", "paho": "paho_mqtt"}
    imported = {name.partition(".")[0] for imports in read_imports().values() for name, _ in imports}
    assert {distributions.get(library, library) for library in imported - sys.stdlib_module_names} <= declared
    assert "unittest" not in imported


def test_server_libraries_are_imported_only_by_server():
    importers = {
        get_layer_name(module)
        for module, imports in read_imports().items()
        if any(name.partition(".")[0] in SERVER_LIBRARIES for name, _ in imports)
    }
    assert importers == {"server"}


def list_loaded_modules(*arguments, code="import vadscore.__main__"):
    """Run `code` with `arguments` in a new process, and return the names of the modules that it loaded."""
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    return set(result.stdout.splitlines()[-1].split())


def test_score_into_loads_no_server_library(tiny_siglip, tmp_path):
    """The command's modules are imported but not invoked, since recent typer releases parse values with pydantic."""
    code = "import vadscore.cli.app, vadscore.cli.progress; vadscore.Scorer(sys.argv[1]).score_into(*sys.argv[2:])"
    modules = list_loaded_modules(tiny_siglip, tmp_path / "run", write_clip(tmp_path / "a.mp4"), code=code)
    assert "onnxruntime" in modules and not modules & SERVER_LIBRARIES


def test_eval_loads_no_model_library(tmp_path):
    run = write_run(tmp_path / "run", {"a": [0.1, 0.9], "b": [0.2]})
    labels = tmp_path / "labels.csv"
    labels.write_text("video,start,end\na,16,32\nb,,\n")
    modules = list_loaded_modules("eval", run, "--labels", labels, "--bootstrap", "50", "--smooth", "1")
    assert "numpy" in modules and not modules & {"torch", "transformers", "onnxruntime"}


def test_help_loads_no_heavy_library():
    assert not list_loaded_modules("--help") & {"numpy", "pyarrow", "av", "jinja2", *SERVER_LIBRARIES}


def test_public_names_all_resolve():
    assert all(getattr(vadscore, name).__name__ == name for name in dir(vadscore))
