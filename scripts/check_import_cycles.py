"""Fails if two Rust source files of one crate import each other, directly or through other files.

An import is resolved to the file that defines the name, so a `pub use` in a parent module hides no cycle.
Test modules are ignored.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ItemPath = tuple[str, ...]

USE_DECLARATION = re.compile(r"^\s*(pub(?:\([^)]*\))? )?use ([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"(?<![\w:])\w+(?:::\w+)+")


def expand_use_tree(tree: str) -> Iterator[ItemPath]:
    """Yields (a, b) and (a, c) for `a::{b, c}`."""
    prefixes: list[ItemPath] = [()]
    path: ItemPath = ()
    for token in re.findall(r"\w+|[*{},]", re.sub(r"\s+as\s+\w+", "", tree)) + [","]:
        if token == "{":
            prefixes.append(prefixes[-1] + path)
        elif token in ",}":
            if path:
                yield prefixes[-1] + path
            if token == "}":
                prefixes.pop()
        path = () if token in "{,}" else path + (token,)


class Crate:
    """The modules under one `src` directory."""

    def __init__(self, source_directory: Path) -> None:
        self.files: dict[ItemPath, Path] = {}
        self.imports: dict[ItemPath, list[ItemPath]] = {}
        self.exports: dict[ItemPath, list[ItemPath]] = {}
        for file in sorted(source_directory.rglob("*.rs")):
            parts = file.relative_to(source_directory).with_suffix("").parts
            if "tests" not in parts and parts != ("main",):
                self.add_module(parts[:-1] if parts[-1] in ("lib", "mod") else parts, file)

    def add_module(self, module: ItemPath, file: Path) -> None:
        source = re.sub(r"//.*", "", re.split(r"#\[cfg\(test\)\]\s*mod \w+ \{", file.read_text())[0])
        self.files[module] = file
        self.exports[module] = []
        self.imports[module] = [
            tuple(path.split("::")) for path in INLINE_PATH.findall(USE_DECLARATION.sub("", source))
        ]
        for visibility, tree in USE_DECLARATION.findall(source):
            (self.exports if visibility else self.imports)[module].extend(expand_use_tree(tree))

    def find_defining_module(self, module: ItemPath, path: ItemPath) -> ItemPath | None:
        """Returns None if `path`, as written in `module`, names an item of another crate."""
        if path[0] not in ("crate", "super", "self") and module + path[:1] not in self.files:
            return None
        for segment in path:
            if segment in ("crate", "super", "self"):
                module = {"crate": (), "super": module[:-1], "self": module}[segment]
            elif module + (segment,) in self.files:
                module += (segment,)
            else:
                exported = [export for export in self.exports.get(module, []) if export[-1] == segment]
                return self.find_defining_module(module, exported[0]) if exported else module
        return module

    def find_cycles(self) -> Iterator[list[Path]]:
        graph = {
            module: {self.find_defining_module(module, path) for path in paths} - {None, module}
            for module, paths in self.imports.items()
        }
        edges = {self.files[module]: {self.files[to] for to in graph[module] if to in self.files} for module in graph}
        while True:
            try:
                return TopologicalSorter(edges).prepare()
            except CycleError as error:
                cycle: list[Path] = error.args[1][::-1]
                edges[cycle[0]].remove(cycle[1])
                yield cycle


def main() -> int:
    manifests = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard", "*Cargo.toml"], text=True)
    cycles = [cycle for path in manifests.split() for cycle in Crate(Path(path).parent / "src").find_cycles()]
    for cycle in cycles:
        print(f"error: import cycle: {' -> '.join(map(str, cycle))}", file=sys.stderr)
    return 1 if cycles else 0


if __name__ == "__main__":
    sys.exit(main())
