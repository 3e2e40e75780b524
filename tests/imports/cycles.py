"""Fails if the modules of a Rust crate import each other in a circle: cycles.py RUST_FOLDER.

Cargo already forbids that between crates. A module and its own children count as one, so the
modules that are compared are those with the same parent.
"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

Module = tuple[str, ...]

USE = re.compile(r"^\s*(?:pub\S* )?use ([^;]+);", re.MULTILINE)


def paths_in(tree: str) -> Iterator[list[str]]:
    """Each path of a tree such as `crate::a::{b, c::d}`, or of a single path."""
    prefixes: list[list[str]] = [[]]
    current: list[str] = []
    for token in re.findall(r"\w+|[{},]", re.sub(r" as \w+", "", tree) + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + current)
        elif token not in "},":
            current = [*current, token]
            continue
        elif current:
            yield prefixes[-1] + current
        if token == "}":
            prefixes.pop()
        current = []


def imports_of(module: Module, source: str) -> Iterator[Module]:
    """The absolute path of each name of this crate that a file uses, outside its tests."""
    code = re.sub(r"//.*", "", source.split("#[cfg(test)]")[0])
    for tree in USE.findall(code) + re.findall(r"\b(?:crate|super)(?:::\w+)+", code):
        for path in paths_in(tree):
            if path[0] == "crate":
                yield tuple(path[1:])
            elif path[0] == "super":
                ups = path.count("super")
                yield (*module[:-ups], *path[ups:])


def cycle_in(folder: Path) -> list[str]:
    files = {file.relative_to(folder).with_suffix("").parts: file for file in folder.rglob("*.rs")}
    # What a parent passes on with `pub use child::Name` belongs to that child.
    owners: dict[Module, Module] = {}
    for module, file in files.items():
        parent = () if module == ("lib",) else module
        for tree in USE.findall(file.read_text()):
            for path in paths_in(tree):
                if (*parent, path[0]) in files:
                    owners[(*parent, path[-1])] = (*parent, path[0])

    needs = defaultdict(set)
    for module, file in files.items():
        for name in imports_of(module, file.read_text()) if module[-1] != "tests" else ():
            target = owners.get(name, name)
            pairs = enumerate(zip(module, target, strict=False))
            shared = next((depth for depth, (own, other) in pairs if own != other), None)
            if shared is not None and target[: shared + 1] in files:
                needs["::".join(module[: shared + 1])].add("::".join(target[: shared + 1]))
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return []


def main(root: Path) -> int:
    cycles = {folder.parent.name: cycle_in(folder) for folder in sorted(root.glob("*/src"))}
    for crate, cycle in cycles.items():
        if cycle:
            print(f"In {crate}, {' uses '.join(cycle)}.")
    return any(cycles.values())


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
