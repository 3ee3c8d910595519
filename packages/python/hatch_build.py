"""Gives the wheel the platform and the licence of the binaries that packages/build.sh puts into it."""

import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface


class Platform(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data.update(pure_python=False, tag=f"py3-none-{os.environ['TIDECELL_PLATFORM']}")


class Licence(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        metadata["license"] = os.environ["TIDECELL_LICENSE"]
