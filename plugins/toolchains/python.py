"""Builds the Python project in the current folder into build/component.wasm and build/script.

The component holds the interpreter, the SDK, the dependencies and the modules that the project imports. It is
slow to make and to compile, so it is kept for as long as it will do. The script holds the project's own files.
"""

import ast
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tokenize
import tomllib
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

BUILD = Path("build").absolute()
COMPONENT, SCRIPT = BUILD / "component.wasm", BUILD / "script"
# What componentize-py is shown: the SDK, and the list of modules to load.
STAGE = BUILD / "stage"
# Laid out as a virtual environment, so that componentize-py packs these and not the packages installed beside it.
ENVIRONMENT = BUILD / "dependencies"
PACKAGES = ENVIRONMENT / "lib/site-packages"
SDK = Path("tidecell")
GUEST_PYTHON = (3, 14)

# These fall back to Python when their extension is missing, in ways that their file lists do not show.
OPTIONAL_NATIVE = {"markupsafe", "msgpack", "protobuf", "pyyaml", "simplejson", "sqlalchemy", "wrapt"}
EXTENSIONS = (".so", ".pyd", ".dylib", ".dll")


class Import(NamedTuple):
    module: str
    place: str
    # False under `try` or `if`, and for a name after `from`, which may be no module at all.
    required: bool


def fail(message: str, status: int = 1) -> NoReturn:
    say(message)
    sys.exit(status)


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def imports_under(node: ast.AST, file: Path, required: bool) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        yield from (Import(alias.name, f"{file}:{node.lineno}", required) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield Import(node.module, f"{file}:{node.lineno}", required)
        yield from (Import(f"{node.module}.{alias.name}", "", False) for alias in node.names)
    required = required and not isinstance(node, ast.Try | ast.If | ast.With)
    for child in ast.iter_child_nodes(node):
        yield from imports_under(child, file, required)


def imports_in(file: Path, text: str) -> list[Import]:
    try:
        return list(imports_under(ast.parse(text, file), file, True))
    except SyntaxError as error:
        message = f"{file}:{error.lineno}: SyntaxError: {error.msg}"
        if sys.version_info >= GUEST_PYTHON:
            fail(message)
        # The syntax may only be newer than this Python. If it is wrong, the guest says so at install.
        say(f"warning: {message} (by Python {sys.version.split()[0]}; the plugin's is 3.14)")
        return [Import(name, "", False) for name in re.findall(r"^\s*(?:from|import) +(\w[\w.]*)", text, re.M)]


def own_files(name: str) -> list[Path]:
    """The files of the project's top-level module or package of this name."""
    folder, file = Path(name), Path(f"{name}.py")
    if folder in (SDK, Path(BUILD.name)):
        return []
    # A folder without `__init__.py` is a package only if nothing else has its name.
    if not (folder / "__init__.py").is_file():
        if file.is_file():
            return [file]
        if name in sys.stdlib_module_names:
            return []
    return sorted(path for path in folder.rglob("*.py") if not re.match(r"test_|conftest\.|\.", path.name))


def read_project() -> tuple[dict[str, str], list[Import]]:
    """The files that plugin.py reaches, and what they import from elsewhere."""
    sources: dict[str, str] = {}
    outside: list[Import] = []
    own: dict[str, list[Path]] = {}
    waiting = [Import("plugin", "", True)]
    for found in waiting:
        top = found.module.partition(".")[0]
        if top not in own:
            own[top] = own_files(top)
            for file in own[top]:
                try:
                    with tokenize.open(file) as stream:
                        sources[file.as_posix()] = text = stream.read()
                except (SyntaxError, UnicodeError) as error:
                    fail(f"{file}: {error}")
                waiting += imports_in(file, text)
        if not own[top]:
            outside.append(found)
    return sources, outside


def install(target: Path, arguments: list[str]) -> bool:
    """Installs wheels alone, so that no package's own build runs."""
    if shutil.which("uv"):
        command = ["uv", "pip", "install", "--python", sys.executable, "--link-mode=copy"]
    elif find_spec("pip"):
        command = [sys.executable, "-I", "-m", "pip", "install", "--no-compile", "--no-warn-conflicts"]
    else:
        fail("pip and uv are both missing. Install one, as with: apt install python3-pip", 127)
    command += ["--quiet", "--only-binary=:all:", "--target", str(target), *arguments]
    quiet = {"PIP_ROOT_USER_ACTION": "ignore", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    return subprocess.run(command, env=os.environ | quiet).returncode == 0


def normal(requirement: str) -> str:
    """The package's name, as registries compare it."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def needs_native_code(package: Distribution) -> bool:
    if re.search(r"^Tag: .*-any$", package.read_text("WHEEL") or "", re.M):
        return False
    files = {str(file) for file in package.files or []}
    native = [file for file in files if file.endswith(EXTENSIONS)]
    # mypyc and Cython leave each module's source beside its extension.
    return not native or any("__mypyc" not in file and f"{file.split('.')[0]}.py" not in files for file in native)


def install_for_guest(requirements: list[str]) -> bool:
    say(f"Installing {', '.join(requirements)}")
    return install(PACKAGES, ["--python-version", "{}.{}".format(*GUEST_PYTHON), "--", *requirements])


def install_time_zones(imported: bool) -> None:
    """A guest sees no system's time zones, and `zoneinfo` then looks for this package."""
    if (PACKAGES / "tzdata").is_dir():
        return
    needed = imported or any(b"zoneinfo" in file.read_bytes() for file in PACKAGES.rglob("*.py"))
    if needed and not install_for_guest(["tzdata"]):
        fail("tzdata, which holds the time zones for zoneinfo, could not be installed. Check your package registry.")


def install_dependencies(requirements: list[str], optional: list[str], imports_zoneinfo: bool) -> None:
    stamp, wanted = ENVIRONMENT / "stamp", json.dumps([requirements, optional, imports_zoneinfo])
    if stamp.is_file() and stamp.read_text() == wanted:
        return
    shutil.rmtree(ENVIRONMENT, ignore_errors=True)
    PACKAGES.mkdir(parents=True)
    if requirements and not install_for_guest(requirements):
        fail("The dependencies in pyproject.toml could not be installed. Each needs a wheel for Python 3.14.")
    install_time_zones(imports_zoneinfo)

    packages = list(distributions(path=[str(PACKAGES)]))
    allowed = OPTIONAL_NATIVE | {normal(name) for name in optional}
    refused = []
    for package in packages:
        name = normal(package.name)
        if name not in allowed and needs_native_code(package):
            users = [
                user.name
                for user in packages
                if any(normal(need) == name and "extra ==" not in need for need in user.requires or [])
            ]
            refused.append(f"{name} (needed by {', '.join(users)})" if users else name)
    if refused:
        fail(
            f"A plugin cannot load native code, and these dependencies have some: {', '.join(sorted(refused))}.\n"
            "Use a pure-Python package instead. If one works without its native part, name it in pyproject.toml,\n"
            'under [tool.tidecell], as optional-native = ["NAME"].'
        )
    shutil.rmtree(PACKAGES / "bin", ignore_errors=True)
    for file in list(PACKAGES.rglob("*")):
        if file.name.endswith(EXTENSIONS) and file.is_file():
            file.unlink()
    stamp.write_text(wanted)


def componentizer() -> tuple[list[str], dict[str, str]]:
    """The command for componentize-py 0.25, and the variables to run it with."""
    for program in (shutil.which("componentize-py", path=".venv/bin"), shutil.which("componentize-py")):
        try:
            if program and b" 0.25." in subprocess.run([program, "--version"], capture_output=True).stdout:
                return [program], {}
        except OSError:
            continue  # Its environment has moved.
    fetched = BUILD / "componentize-py"
    script = fetched / "bin/componentize-py"
    if not script.is_file():
        say("Fetching componentize-py 0.25")
        shutil.rmtree(fetched, ignore_errors=True)
        if not install(fetched, ["componentize-py==0.25.*"]):
            fail("componentize-py could not be fetched. Install it with: pip install 'componentize-py==0.25.*'", 127)
    return [sys.executable, str(script)], {"PYTHONPATH": str(fetched)}


def componentize(module: str, folder: Path, variables: dict[str, str]) -> None:
    command, needed = componentizer()
    say("Building the component")
    COMPONENT.unlink(missing_ok=True)
    command += ["-q", "-d", "wit", "-w", "plugin", "componentize", module]
    command += ["-p", str(folder), "-o", str(COMPONENT)]
    result = subprocess.run(command, env=os.environ | needed | variables, stderr=subprocess.PIPE, text=True)
    if result.returncode:
        # Its own traceback comes before the guest's, and a Rust backtrace may follow.
        fail(result.stderr.split("AssertionError: ", 1)[-1].split("\nStack backtrace:")[0].rstrip())


def fingerprint() -> str:
    """Covers all that goes into the component, except the project's imports."""
    files = [*sorted(SDK.rglob("*.py")), *sorted(Path("wit").rglob("*.wit")), ENVIRONMENT / "stamp"]
    parts = [(file.name, file.read_bytes()) for file in files]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def refuse_broken(imports: list[Import], held: dict[str, Any]) -> None:
    known = {*held["loaded"], *held["archived"]}
    for module, place, required in imports:
        top = module.partition(".")[0]
        if required and top not in known and top in sys.stdlib_module_names:
            fail(f"{place}: ModuleNotFoundError: Python has no module {top!r} in WebAssembly")
        if required and top not in known:
            fail(f"{place}: ModuleNotFoundError: No module named {top!r}. Add its package to pyproject.toml")
        if required and module in held["failed"]:
            fail(f"{place}: cannot import {module} in WebAssembly: {held['failed'][module]}")


def build_component(imports: list[Import]) -> None:
    modules = {found.module for found in imports}
    stamp, report, wanted = STAGE / "stamp", STAGE / "held.json", fingerprint()
    if COMPONENT.is_file() and stamp.is_file() and stamp.read_text() == wanted:
        held = json.loads(report.read_bytes())
        refuse_broken(imports, held)
        if not modules.intersection(held["archived"]).difference(held["loaded"], held["failed"]):
            return
    shutil.rmtree(STAGE, ignore_errors=True)
    shutil.copytree(SDK, STAGE / SDK, ignore=shutil.ignore_patterns("__pycache__"))
    (STAGE / "imports.json").write_text(json.dumps(sorted(modules)))
    (STAGE / "tidecell_entry.py").write_text("from tidecell._guest import Tools\n")
    componentize("tidecell_entry", STAGE, {"VIRTUAL_ENV": str(ENVIRONMENT)})
    stamp.write_text(wanted)
    refuse_broken(imports, json.loads(report.read_bytes()))


def main() -> None:
    BUILD.mkdir(exist_ok=True)
    SCRIPT.unlink(missing_ok=True)
    if not (SDK / "_guest.py").is_file():
        fail(f"{SDK}/ lacks the SDK. Copy that folder from a project that `tidecell plugin new` has made")
    file = Path("pyproject.toml")
    try:
        settings = tomllib.loads(file.read_text(encoding="utf-8")) if file.is_file() else {}
    except tomllib.TOMLDecodeError as error:
        fail(f"{file}: {error}")
    sources, imports = read_project()
    install_dependencies(
        sorted(settings.get("project", {}).get("dependencies", [])),
        settings.get("tool", {}).get("tidecell", {}).get("optional-native", []),
        any(found.module == "zoneinfo" for found in imports),
    )
    build_component(imports)
    SCRIPT.write_text(json.dumps(sources))


if __name__ == "__main__":
    main()
