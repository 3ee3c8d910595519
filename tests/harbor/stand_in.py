"""A Harbor environment for machines without a container engine. It isolates nothing: use it only with a script."""

import asyncio
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import override

from harbor.environments.base import BaseEnvironment, ExecResult

CONTAINER_PATH = re.compile(r"(?<![\w./-])/(?=(?:app|installed-agent|logs|solution|tests)\b)")


class StandIn(BaseEnvironment):
    """Runs commands on this machine, with the container's folders moved under the trial's folder."""

    @staticmethod
    @override
    def type() -> str:
        return "stand-in"

    @property
    def root(self) -> Path:
        return self.trial_paths.trial_dir.absolute() / "container"

    def _move(self, text: str) -> str:
        return CONTAINER_PATH.sub(f"{self.root}/", text)

    def _path(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    @override
    def _validate_definition(self) -> None:
        pass

    @override
    async def start(self, force_build: bool) -> None:
        for folder in ("/app", "/root", "/logs/agent", "/logs/verifier", "/logs/artifacts"):
            self._path(folder).mkdir(parents=True)

    @override
    async def stop(self, delete: bool) -> None:
        if delete:
            shutil.rmtree(self.root)

    @override
    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        shutil.copyfile(source_path, self._path(target_path))

    @override
    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        shutil.copytree(source_dir, self._path(target_dir), dirs_exist_ok=True)

    @override
    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        shutil.copyfile(self._path(source_path), target_path)

    @override
    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        shutil.copytree(self._path(source_dir), target_dir, dirs_exist_ok=True)

    @override
    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        if re.search(r"\b(apt-get|dnf|yum|apk)\b", command):
            raise RuntimeError("the stand-in installs no packages on this machine")
        variables = {name: self._move(value) for name, value in (self._merge_env(env) or {}).items()}
        # As with `docker exec`, a command outlives a caller that is cancelled.
        done = await asyncio.to_thread(
            subprocess.run,
            ["bash", "-c", self._move(command)],
            cwd=self._path(cwd or "/app"),
            env={"PATH": os.environ["PATH"], "HOME": str(self._path("/root")), **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout_sec,
        )
        return ExecResult(stdout=done.stdout, stderr=done.stderr, return_code=done.returncode)
