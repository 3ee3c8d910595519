"""Imports from memory, because a guest has no files of its own when it runs."""

import io
import linecache
import os
import sys
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution, DistributionFinder, PathDistribution
from pathlib import Path
from types import SimpleNamespace
from typing import Any


class Sources(SourceLoader):
    """Finds and loads the modules among some files. Their names in tracebacks start with `root`."""

    def __init__(self, paths: Iterable[str], read: Callable[[str], bytes], root: str = "") -> None:
        self._read, self._root = read, root
        # A folder without `__init__.py` is a package that has no file.
        self.modules: dict[str, str | None] = {}
        for path in paths:
            if path.endswith(".py"):
                parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
                self.modules[".".join(parts)] = path
                for end in range(1, len(parts)):
                    self.modules.setdefault(".".join(parts[:end]), None)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        if self.modules[name] is None:
            return ModuleSpec(name, None, is_package=True)
        spec = ModuleSpec(name, self, origin=self.get_filename(name), is_package=self.is_package(name))
        spec.has_location = True
        return spec

    def get_filename(self, name: str | None = None) -> str:
        return f"{self._root}{self.modules[name or '']}"

    def get_data(self, path: str) -> bytes:
        try:
            return self._read(path.removeprefix(self._root))
        except KeyError:
            raise FileNotFoundError(path) from None

    def lines(self, path: str) -> list[str] | None:
        """The lines of the file that has this name in tracebacks, if it is one of these."""
        if path.startswith(self._root):
            with suppress(FileNotFoundError):
                return self.get_data(path).decode(errors="replace").splitlines(keepends=True)
        return None


class Archive(Sources):
    """A compressed copy of a folder, for the imports, resources and metadata that the build cannot foresee."""

    def __init__(self, root: str, wanted: Callable[[str], bool]) -> None:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for folder, folders, names in os.walk(root):
                folders[:] = [name for name in folders if name != "__pycache__"]
                for file in (Path(folder, name) for name in names):
                    if wanted(path := str(file).removeprefix(root)):
                        archive.writestr(path, file.read_bytes())
        self._zip = zipfile.ZipFile(buffer)
        self._top = zipfile.Path(self._zip)
        self._distributions = [entry for entry in self._top.iterdir() if entry.name.endswith(".dist-info")]
        super().__init__(self._zip.namelist(), self._zip.read, root)

    def adopt(self) -> None:
        """Takes over from the folder, also for the modules that are already loaded from it."""
        sys.meta_path.append(self)
        for name, module in sys.modules.items():
            if self.modules.get(name) and (spec := getattr(module, "__spec__", None)):
                spec.loader = module.__loader__ = self

    def get_resource_reader(self, name: str) -> Any:
        folder = (self.modules[name] or "").rpartition("/")[0]
        return SimpleNamespace(files=lambda: self._top / folder if folder else self._top)

    def find_distributions(self, context: DistributionFinder.Context) -> Iterator[Distribution]:
        wanted = (context.name or "").lower().replace("-", "_").replace(".", "_")
        entry: Any
        for entry in self._distributions:
            if wanted in ("", entry.name.partition("-")[0].lower().replace(".", "_")):
                yield PathDistribution(entry)


def forget_folders(roots: tuple[str, ...]) -> None:
    """Keeps imports and tracebacks out of the build's folders, which are gone at run time.

    The host would look for them in the workspace, and blame a missing grant for any later error.
    """
    read_lines = linecache.updatecache

    def is_gone(path: str) -> bool:
        return f"{path}/".startswith(roots)

    # A package that is already loaded still names its folder in `__path__`.
    def no_finder(path: str) -> Any:
        if not is_gone(path):
            raise ImportError(path)

    def lines_from_memory(filename: str, module_globals: dict[str, Any] | None = None) -> list[str]:
        for finder in sys.meta_path:
            if isinstance(finder, Sources) and (lines := finder.lines(filename)) is not None:
                linecache.cache[filename] = (0, None, lines, filename)
                return lines
        return [] if is_gone(filename) else read_lines(filename, module_globals)

    sys.path[:] = [path for path in sys.path if not is_gone(path)]
    sys.path_hooks.insert(0, no_finder)
    sys.path_importer_cache.clear()
    linecache.updatecache = lines_from_memory
    linecache.clearcache()
