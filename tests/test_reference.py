"""Every example in a docstring runs, and every public name has one and is in docs/reference.md.

An example starts from the names that the page's first block defines, in an empty folder with sales.csv.
"""

import ast
import doctest
import inspect
import re
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

import dtn

PACKAGE = Path(dtn.__file__).parent
PAGE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text("utf-8")
SETUP, *PROGRAMS = re.findall(r"```python\n(.*?)```", PAGE, re.S)
LISTED = set(re.findall(r"`(\w+\.\w+)[(`]", PAGE))


def examples():
    """Found in the source, since importing every module would slow the collection of all tests."""
    for path in sorted(PACKAGE.rglob("*.py")):
        if ">>>" not in (source := path.read_text("utf-8")):
            continue
        for node in ast.walk(ast.parse(source)):
            documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            if documented and ">>>" in (text := ast.get_docstring(node) or ""):
                name = f"{path.relative_to(PACKAGE)}:{getattr(node, 'name', '')}"
                yield pytest.param(text, str(path), node.body[0].lineno - 1, id=name)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("examples"), {}
    with chdir(folder):
        exec(SETUP, names)
    return folder, names


@pytest.fixture
def names(prepared, tmp_path, monkeypatch):
    shutil.copy(prepared[0] / "sales.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    return dict(prepared[1])


@pytest.mark.parametrize(("text", "path", "line"), list(examples()))
def test_an_example_gives_what_it_shows(text, path, line, names):
    example, report = doctest.DocTestParser().get_doctest(text, names, "the docstring", path, line), []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failed, attempted = runner.run(example, out=report.append)
    assert attempted and not failed, "".join(report)


@pytest.mark.parametrize("program", [text for text in PROGRAMS if "mpi4py" not in text], ids=lambda _: "")
def test_a_program_on_the_page_runs(program, names):
    exec(program, names)


def test_the_halves_of_a_communicator_fit_their_own_models(names, run_dtn):
    (program,) = [text for text in PROGRAMS if "mpi4py" in text]
    run_dtn(program=["-c", f"import dtn\n{program}"], processes=3)
    runs = [dtn.load(f"rank-{rank}.h5").run for rank in (1, 2)]
    assert [(run.rank, run.processes) for run in runs] == [(1, 2), (2, 1)]


def has_example(member):
    return ">>>" in (member.__doc__ or "")


def public_names():
    """(Name on the page, object). Tensors and Similarity also have internal methods, with no example."""
    from dtn.similarity.queries import Similarity

    exported = {name: getattr(dtn, name) for name in dtn.__all__}
    yield from ((f"dtn.{name}", value) for name, value in exported.items())
    for owner in [Similarity, *filter(inspect.isclass, exported.values())]:
        if issubclass(owner, Exception):
            continue
        is_model = issubclass(owner, dtn.Model)
        instance = "model" if is_model else "similarity" if owner is Similarity else "x"
        for name, member in inspect.getmembers(owner):
            if name.startswith("_") or not (callable(member) or isinstance(member, property)):
                continue
            listed_as = f"{owner.__name__ if inspect.ismethod(member) else instance}.{name}"
            if is_model or has_example(member) or listed_as in LISTED:
                yield listed_as, member


def test_every_public_name_has_an_example():
    assert [(name, member) for name, member in public_names() if not has_example(member)] == []


def test_the_page_lists_the_public_names_and_no_others():
    public = {name for name, _ in public_names()}
    assert public - LISTED == set(), "add these to docs/reference.md"
    owners = {name.split(".")[0] for name in public}
    assert {name for name in LISTED if name.split(".")[0] in owners} - public == set()


def test_type_checkers_see_the_names_that_load_late():
    tree = ast.parse(inspect.getsource(dtn))
    (block,) = [node for node in tree.body if isinstance(node, ast.If)]
    assert {alias.asname: line.module for line in block.body for alias in line.names} == dtn._HOMES
    assert (PACKAGE / "py.typed").exists()
