"""Sphinx settings for `make docs`. The source folder is the repository, so links work there and on the site alike."""

import inspect
import re
import sys
from collections import defaultdict
from importlib.metadata import version as installed_version
from pathlib import Path

DOCS = Path(__file__).parent
sys.path.insert(0, str(DOCS))

import public_names  # noqa: E402

project = html_title = "covtide"
release = installed_version("covtide")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "numpydoc"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**.md", "docs/api/*.rst"]
exclude_patterns = [".*", "out"]
default_role = "literal"
smartquotes = False
myst_heading_anchors = 3
autodoc_typehints = "none"
autosummary_generate = False
numpydoc_show_class_members = False
toc_object_entries_show_parents = "hide"
html_theme = "furo"
html_copy_source = html_show_copyright = False


def navigation(readme: str) -> str:
    """Return a hidden table of contents for each row of the README's table of pages."""
    trees = ""
    for topic, links in re.findall(r"^\| (\w.*?) \| (\[.*) \|$", readme.partition("## Manual")[2], re.MULTILINE):
        pages = "\n".join(re.findall(r"\]\(([\w/-]+)\.md\)", links))
        trees += f"\n```{{toctree}}\n:hidden:\n:caption: {topic}\n\n{pages}\n```\n"
    return trees


def entry(name: str, value: object) -> str:
    """Return the directive that documents one class, function or constant."""
    if not callable(value):
        shown = list(value) if isinstance(value, dict) else value
        return f".. py:data:: {name}\n\n   ``{shown!r}``\n\n"
    if not inspect.isclass(value):
        return f".. autofunction:: {name}\n\n"
    methods = "".join(f"   .. automethod:: {method}\n" for method in public_names.methods(value))
    properties = "".join(f"   .. autoproperty:: {key}\n" for key in public_names.properties(value))
    return f".. autoclass:: {name}\n\n{methods}{properties}\n"


def write_reference(app: object) -> None:
    """Write docs/api: a page for each package that has public names, and one for the objects that they return."""
    pages = defaultdict(dict, results=public_names.results())
    for name, value in public_names.exported():
        pages[(name if name.count(".") > 1 else value.__module__).split(".")[1]][name] = value
    (DOCS / "api").mkdir(exist_ok=True)
    for old in (DOCS / "api").glob("*.rst"):
        old.unlink()
    for package, names in pages.items():
        title = {"io": "Reading and saving"}.get(package, package.replace("_", " ").capitalize())
        summary = "".join(f"   ~{name}\n" for name in names if callable(names[name]))
        text = f"{title}\n{'=' * len(title)}\n\n.. autosummary::\n   :signatures: none\n\n{summary}\n"
        text += "".join(entry(name, value) for name, value in names.items())
        (DOCS / "api" / f"{package}.rst").write_text(text, encoding="utf-8")


def add_contents(app: object, page: str, source: list[str]) -> None:
    if page == root_doc:
        source[0] += navigation(source[0])
    elif page == "docs/reference":
        source[0] += "\n```{toctree}\n:glob:\n:maxdepth: 2\n\napi/*\n```\n"


def setup(app) -> None:
    app.connect("builder-inited", write_reference)
    app.connect("source-read", add_contents)
