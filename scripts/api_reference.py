"""Writes docs/api.md from the docstrings: python -m scripts.api_reference

It reads the source, because at run time an annotation such as `ArrayLike` expands to many lines.
It starts from each package's public names, and follows their annotations to the other types that a
user meets.
"""

import ast
import importlib
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"
PACKAGES = ("moecomm", "ranks", "quant")
# Their constructors are not shown.
MADE_BY_THE_LIBRARY = ("Rank", "Window", "Signal", "Core", "Pipe", "Place", "Pending")
WIDTH = 100
BAR = r"\|"  # as a table of Markdown needs it

INTRODUCTION = """\
# API reference

Every public name, with its signature and docstring. [Run and plan from Python](python.md) and the
[tutorial](tutorial.md) show them in use. `python -m scripts.api_reference` makes this page from the
source, so edit the docstrings and not the page.

<!-- fmt:off -->"""
OTHER_TYPES = """\
## Other types

The names above return, accept or inherit from these types. The packages do not export them."""
ALIASES = """\
## Type aliases

| name | stands for |
|---|---|"""

SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?: {4}.*\n?)+)", re.MULTILINE)


@dataclass(frozen=True)
class Definition:
    """The statement that defines a name: a function, a class or an assignment."""

    name: str
    module: str
    node: ast.stmt


def path_of(module: str) -> Path:
    """The stub comes first, since a package that loads lazily lists its names there."""
    path = ROOT.joinpath(*module.split("."))
    candidates = path / "__init__.pyi", path / "__init__.py", path.with_suffix(".py")
    return next(each for each in candidates if each.exists())


@cache
def find(module: str, name: str) -> Definition | None:
    """Follows imports to where `name` is defined. It is None for a name that is not ours."""
    if module.partition(".")[0] not in PACKAGES:
        return None
    # Backwards, so that a function is found and not its overloads.
    for node in reversed(ast.parse(path_of(module).read_bytes()).body):
        match node:
            case ast.FunctionDef() | ast.ClassDef() if node.name == name:
                return Definition(name, module, node)
            case ast.Assign(targets=[ast.Name(id=target)]) if target == name:
                return Definition(name, module, node)
            case ast.ImportFrom() if name in [alias.name for alias in node.names]:
                return find(f"{module}.{node.module}" if node.level else node.module, name)
    return None


def methods_of(node: ast.ClassDef) -> dict[str, ast.FunctionDef]:
    """The public methods and properties. A method replaces its overloads, which come before it."""
    special = ["__call__"] if node.name in MADE_BY_THE_LIBRARY else ["__call__", "__init__"]
    return {
        each.name: each
        for each in node.body
        if isinstance(each, ast.FunctionDef) and (each.name[0] != "_" or each.name in special)
    }


def fields_of(node: ast.ClassDef) -> list[ast.AnnAssign]:
    return [e for e in node.body if isinstance(e, ast.AnnAssign) and e.target.id[0] != "_"]


def annotations_of(node: ast.stmt) -> list[ast.expr]:
    if isinstance(node, ast.Assign):
        return [node.value]
    if isinstance(node, ast.FunctionDef):
        parameters = [each for each in ast.walk(node.args) if isinstance(each, ast.arg)]
        return [*filter(None, [*(each.annotation for each in parameters), node.returns])]
    of_methods = [each for method in methods_of(node).values() for each in annotations_of(method)]
    return [*node.bases, *(field.annotation for field in fields_of(node)), *of_methods]


def types_used_by(definition: Definition) -> list[Definition]:
    names = [
        part.id
        for annotation in annotations_of(definition.node)
        for part in ast.walk(annotation)
        if isinstance(part, ast.Name)
    ]
    return [*filter(None, (find(definition.module, name) for name in dict.fromkeys(names)))]


def default_of(node: ast.expr | None, module: str) -> ast.expr | None:
    """The value of a named default such as `defaults.SEED`. `field(repr=False)` is no default."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "field":
        return next((each.value for each in node.keywords if each.arg == "default"), None)
    if isinstance(node, ast.Name | ast.Attribute):
        value = eval(ast.unparse(node), vars(importlib.import_module(module)))
        if isinstance(value, int | float | str):
            return ast.Constant(value)
    return node


def text_of(node: ast.expr) -> str:
    """An annotation or a default, on one line, with the double quotes of the source."""
    return ast.unparse(node).replace("'", '"')


def declaration(name: str, annotation: ast.expr, default: ast.expr | None, module: str) -> str:
    value = default_of(default, module)
    return f"{name}: {text_of(annotation)}" + (f" = {text_of(value)}" if value else "")


def signature(node: ast.FunctionDef, module: str, indent: str = "") -> str:
    def declared(parameter: ast.arg, default: ast.expr | None = None, stars: str = "") -> str:
        if parameter.annotation is None:
            return stars + parameter.arg
        return declaration(stars + parameter.arg, parameter.annotation, default, module)

    given = node.args
    positional = given.posonlyargs + given.args
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    parts = [*map(declared, positional, defaults)]
    if given.posonlyargs:
        parts.insert(len(given.posonlyargs), "/")
    if given.vararg or given.kwonlyargs:
        parts.append(declared(given.vararg, stars="*") if given.vararg else "*")
    parts += map(declared, given.kwonlyargs, given.kw_defaults)
    if given.kwarg:
        parts.append(declared(given.kwarg, stars="**"))

    decorators = [f"@{ast.unparse(each)}" for each in node.decorator_list]
    start, end = f"def {node.name}(", f") -> {text_of(node.returns)}"
    lines = [start + ", ".join(parts) + end]
    if len(indent + lines[0]) > WIDTH:
        lines = [start, *(f"    {part}," for part in parts), end]
    return textwrap.indent("\n".join(decorators + lines), indent)


def outline(node: ast.ClassDef, module: str) -> str:
    """A class's header, fields and constructor."""
    bases = f"({', '.join(map(ast.unparse, node.bases))})" if node.bases else ""
    body = [
        "    " + declaration(field.target.id, field.annotation, field.value, module)
        for field in fields_of(node)
    ]
    if constructor := methods_of(node).get("__init__"):
        body.append(signature(constructor, module, indent="    "))
    decorators = [f"@{ast.unparse(each)}" for each in node.decorator_list]
    return "\n".join([*decorators, f"class {node.name}{bases}{':' if body else ''}", *body])


def prose(node: ast.FunctionDef | ast.ClassDef) -> str:
    """A docstring as Markdown, in which each section such as "Args:" is a list."""

    def as_list(section: re.Match[str]) -> str:
        entries = textwrap.indent(textwrap.dedent(section[2]), "  ")
        if section[1] not in ("Returns", "Yields"):
            entries = re.sub(r"^  (\S.*?):", as_item, entries, flags=re.MULTILINE)
        return f"**{section[1]}**\n\n" + re.sub(r"^ +", "  ", entries, flags=re.MULTILINE)

    def as_item(names: re.Match[str]) -> str:
        return f"- {', '.join(f'`{name}`' for name in names[1].split(', '))}:"

    return SECTION.sub(as_list, ast.get_docstring(node) or "")


def link(text: str, heading: str) -> str:
    anchor = re.sub(r"[.`]", "", heading).replace(" ", "-").lower()
    return f"[`{text}`](#{anchor})"


def heading_of(definition: Definition, prefix: str = "") -> str:
    """Anchors ignore case, so without the word "class", `plan` and `Plan` would share one."""
    name = f"`{prefix}{definition.name}`"
    return f"class {name}" if isinstance(definition.node, ast.ClassDef) else name


def entry(definition: Definition, headings: dict[Definition, str]) -> Iterator[str]:
    """The paragraphs on one function or class."""
    node, module, heading = definition.node, definition.module, headings[definition]
    is_class = isinstance(node, ast.ClassDef)
    methods = methods_of(node) if is_class else {}
    yield f"### {heading}"
    yield f"```py\n{outline(node, module) if is_class else signature(node, module)}\n```"
    yield prose(node)
    if constructor := methods.pop("__init__", None):
        yield prose(constructor)
    used = [each for each in types_used_by(definition) if each in headings and each != definition]
    links = {each.name: link(each.name, headings[each]) for each in used}
    for base in map(ast.unparse, node.bases if is_class else ()):
        if base in links:
            yield f"It also has the attributes and methods of {links.pop(base)}."
    if links:
        yield f"See also {', '.join(links.values())}."
    for name, method in methods.items():
        yield f"#### `{definition.name}.{name}`"
        yield f"```py\n{signature(method, module)}\n```"
        yield prose(method)


def public_names() -> dict[str, list[Definition]]:
    return {
        package: [
            find(package, name)
            for name in sorted(importlib.import_module(package).__all__, key=str.swapcase)
        ]
        for package in PACKAGES
    }


def other_types() -> list[Definition]:
    """The classes and aliases that the public names mention, and those that these mention."""
    reached = [each for definitions in public_names().values() for each in definitions]
    public = len(reached)
    for definition in reached:  # which grows as it is walked
        reached += [each for each in types_used_by(definition) if each not in reached]
    return sorted(reached[public:], key=lambda each: (each.name, each.module))


def undocumented() -> list[str]:
    """The functions, classes and methods on the page that have no docstring."""
    nodes = {}
    for each in [*(each for group in public_names().values() for each in group), *other_types()]:
        if not isinstance(each.node, ast.Assign):
            nodes[f"{each.module}.{each.name}"] = each.node
        if isinstance(each.node, ast.ClassDef):
            methods = methods_of(each.node)
            methods.pop("__init__", None)  # the class's docstring covers it
            nodes |= {f"{each.module}.{each.name}.{name}": node for name, node in methods.items()}
    return [name for name, node in nodes.items() if not ast.get_docstring(node)]


def page() -> str:
    public, others = public_names(), other_types()
    classes = [each for each in others if isinstance(each.node, ast.ClassDef)]
    headings = {each: heading_of(each, f"{name}.") for name in public for each in public[name]}
    headings |= {each: heading_of(each) for each in classes}

    contents = ["| package | names |", "|---|---|"]
    for package, definitions in [*public.items(), ("other types", classes)]:
        links = ", ".join(link(each.name, headings[each]) for each in definitions)
        contents.append(f"| {package} | {links} |")
    paragraphs = [INTRODUCTION, "\n".join(contents)]
    for package, definitions in public.items():
        paragraphs += [f"## {package}", importlib.import_module(package).__doc__]
        paragraphs += [text for each in definitions for text in entry(each, headings)]
    paragraphs += [OTHER_TYPES, *(text for each in classes for text in entry(each, headings))]
    aliases = {
        f"| `{each.name}` | `{text_of(each.node.value).replace('|', BAR)}` |": None
        for each in others
        if isinstance(each.node, ast.Assign) and not isinstance(each.node.value, ast.Call)
    }
    paragraphs.append("\n".join([ALIASES, *aliases]))
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
