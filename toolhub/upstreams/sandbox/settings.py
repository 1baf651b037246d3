"""Sandbox limits, and the binding of a tool to Python code."""

from typing import Annotated

from msgspec import Meta

from toolhub.common.specs import Label, SpecStruct

DirectoryPath = Annotated[str, Meta(pattern=r"^(/[^/\x00]+)+/?$", max_length=2000)]


class Sandbox(SpecStruct, kw_only=True, frozen=True):
    network: bool = False
    # For each process.
    memory_mb: Annotated[int, Meta(ge=32, le=65_536)] = 512
    # Includes threads.
    processes: Annotated[int, Meta(ge=4, le=1024)] = 32
    disk_mb: Annotated[int, Meta(ge=1, le=16_384)] = 64
    read: tuple[DirectoryPath, ...] = ()
    write: tuple[DirectoryPath, ...] = ()


class PythonBinding(SpecStruct, kw_only=True, frozen=True):
    # If None, the tool runs a script that the caller sends.
    function: Label | None = None
