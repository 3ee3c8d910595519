"""The component's entry point.

The build runs this module once, and saves the interpreter's memory. The project's own code is not in that
snapshot: the host gives it on standard input at each call, so an edit needs no new component.
"""

# The build generates `wit_world` and `componentize_py_types`.
# mypy: disable-error-code="import-not-found"

import gc
import inspect
import json
import logging
import mimetypes
import os
import sys
import tempfile
import traceback
import zoneinfo
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from componentize_py_types import Err
from wit_world.imports import types

from . import Plugin, Tool, _http, _loop, _schema
from ._modules import Archive, Sources, forget_folders

# Where componentize-py mounts these folders during the build.
_STAGE, _DEPENDENCIES, _STANDARD = "/0/", "/1/", "/python/"

# Every call's scratch folder has this name too.
_SCRATCH = "/tmp"

# Imported on first use by other modules. The archive could supply them, but would compile them at every call.
_LAZY = """_strptime annotationlib ast concurrent.futures.thread encodings.ascii encodings.cp437 encodings.idna
encodings.latin_1 encodings.unicode_escape encodings.utf_8_sig encodings.utf_16 gzip http.cookiejar
importlib.metadata._adapters importlib.resources._adapters netrc pkgutil tokenize unicodedata
urllib.request warnings wit_world.imports.events wit_world.imports.locks""".split()  # noqa: SIM905

# These need a screen, processes or native code.
_USELESS = {"_pyrepl", "ctypes", "curses", "ensurepip", "idlelib", "pydoc_data", "tkinter", "turtledemo", "venv"}

_project: dict[str, str] = {}


class Tools:
    """The contract's `tools` interface. componentize-py looks for this name."""

    def describe(self) -> Any:
        try:
            plugin = _load()
            tools = [_describe(name, tool) for name, tool in plugin.tools.items()]
        except BaseException as error:
            # `describe` cannot return an error, and an exception would bury the message under a trap's.
            print(_report(error), file=sys.stderr, flush=True)
            os._exit(1)
        extra = '{"state": true}' if plugin.state else None
        return types.Manifest(plugin.name, plugin.version, plugin.description, tools, plugin.needs, extra)

    def call(self, name: str, arguments: str) -> list[Any]:
        try:
            result = _load().call(name, json.loads(arguments))
        # Anything but `Err` would trap, and the message would be lost.
        except BaseException as error:
            raise Err(_report(error)) from None
        if result is None:
            return []
        return [types.Content_Text(result) if isinstance(result, str) else types.Content_Json(_schema.dumps(result))]


def _load() -> Plugin:
    _project.update(json.loads(sys.stdin.buffer.read()))
    sources = Sources(_project, lambda path: _project[path].encode())
    sys.meta_path.insert(0, sources)
    # As in an ordinary Python, the project's `calendar.py` hides the standard one.
    for name in sources.modules:
        sys.modules.pop(name, None)
    _loop.install()
    tempfile.tempdir = os.environ.get("TMPDIR", _SCRATCH)
    # A guest starts in `/`. Without a folder grant there is no workspace to enter.
    with suppress(OSError):
        os.chdir(os.environ.get("PWD", "/"))
    for value in vars(import_module("plugin")).values():
        if isinstance(value, Plugin):
            return value
    raise LookupError("plugin.py must make a tidecell.Plugin")


def _describe(name: str, tool: Tool) -> Any:
    try:
        schema = _schema.dumps(_schema.input_schema(tool.function))
        traits = _schema.dumps(tool.traits) if tool.traits else None
    except Exception as error:
        code = inspect.unwrap(tool.function).__code__
        raise _Located(f"{code.co_filename}:{code.co_firstlineno}: {type(error).__name__}: {error}") from None
    return types.Tool(name, inspect.getdoc(tool.function) or "", schema, types.Effect[tool.effect.upper()], traits)


class _Located(Exception):
    """An error whose message already names the line."""


def _report(error: BaseException) -> str:
    """Logs the traceback, and gives the one line that the model reads."""
    if isinstance(error, _Located):
        return str(error)
    first = error.__traceback__
    while first and first.tb_frame.f_code.co_filename not in _project:
        first = first.tb_next
    traceback.print_exception(type(error), error, first or error.__traceback__)

    places = []
    while True:
        places += [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        if not isinstance(error, BaseExceptionGroup):
            break
        error = error.exceptions[0]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename in _project:
        places.append((error.filename, error.lineno or 0))
        message = error.msg
    place = next((f"{path}:{line}: " for path, line in reversed(places) if path in _project), "")
    return _schema.valid(f"{place}{type(error).__name__}: {message}".removesuffix(": "))


def _avoid_probes() -> None:
    """A look for a file that no grant covers is a denial, which the host would blame for any later error."""
    zoneinfo.reset_tzpath([])
    mimetypes.knownfiles.clear()
    # A dependency may ask for this as it is imported, and keep the answer.
    tempfile.tempdir = _SCRATCH
    # To place its carets a traceback parses parts of lines, and each syntax error opens a file `<unknown>`.
    private: Any = traceback
    private._extract_caret_anchors_from_line_segment = lambda segment: None
    private.StackSummary._should_show_carets = lambda *args: False


def _prepare() -> None:
    """Loads what the project imports, and tells the build what the component holds."""
    _avoid_probes()
    _http.install()
    for name in _LAZY:
        import_module(name)
    asked, failed = json.loads(Path(_STAGE, "imports.json").read_bytes()), {}
    for name in asked:
        package, _, member = name.rpartition(".")
        try:
            # As `from package import member` does: the member may be a module, or be loaded on first use.
            if not (package and hasattr(import_module(package), member)):
                import_module(name)
        except Exception as error:
            failed[name] = f"{type(error).__name__}: {error}"

    loaded = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
    archives = [
        Archive(
            _STANDARD,
            lambda path: path.endswith(".py") and path.split("/")[0] not in _USELESS and _STANDARD + path not in loaded,
        ),
        Archive(_DEPENDENCIES, lambda path: not path.endswith(".pyi")),
        Archive("/world/", lambda path: path.endswith(".py")),
    ]
    for archive in archives:
        archive.adopt()
    held = {
        "loaded": [*sys.modules, *sys.builtin_module_names, *(name for name in asked if name not in failed)],
        "archived": [name for archive in archives for name in archive.modules],
        "failed": failed,
    }
    Path(_STAGE, "held.json").write_text(json.dumps(held))

    # Unlike `basicConfig`, this leaves the project free to configure logging.
    logging.lastResort = logging.StreamHandler()
    logging.lastResort.setFormatter(logging.Formatter(logging.BASIC_FORMAT))
    logging.root.setLevel(logging.INFO)
    # componentize-py adds each call's variables to these, which are the build's.
    os.environ.clear()
    # If the build has seeded this, every call would draw the same names.
    vars(tempfile)["_name_sequence"] = None
    forget_folders((_STAGE, _DEPENDENCIES, _STANDARD, "/world/", "/bundled/"))
    # What the component holds comes before any folder that the project adds to `sys.path`.
    sys.meta_path.remove(PathFinder)
    sys.meta_path.append(PathFinder)
    # A collection would otherwise write to, and so copy, every page of the snapshot.
    gc.collect()
    gc.freeze()


_prepare()
