"""The build backend: maturin, with RDMA wherever this machine can compile it.

The RDMA libraries are loaded at run time, so the wheel also runs on hosts without them.
OPENIB=openib-dlopen insists on RDMA, and OPENIB= leaves it out.
"""

import contextlib
import glob
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import maturin
from maturin import (
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

Settings = Mapping[str, Any] | None

# Where bindgen looks.
LIBCLANG_FOLDERS = [
    "/usr/lib",
    "/usr/lib64",
    "/usr/lib/*-linux-gnu",
    "/usr/lib*/llvm*/lib*",
    "/usr/local/lib",
    "/usr/local/llvm*/lib*",
]


def has_libclang() -> bool:
    if named := os.environ.get("LIBCLANG_PATH"):
        return os.path.exists(named)
    folders = LIBCLANG_FOLDERS + os.environ.get("LD_LIBRARY_PATH", "").split(":")
    names = ["libclang.so*", "libclang-[0-9]*.so*"]
    return any(glob.glob(f"{folder}/{name}") for folder in folders if folder for name in names)


def missing_tools() -> list[str]:
    programs = ["cmake", "make", os.environ.get("CXX", "c++").split()[0]]
    missing = [program for program in programs if not shutil.which(program)]
    return missing if has_libclang() else [*missing, "libclang"]


def rdma_feature() -> str:
    if "OPENIB" in os.environ:
        return os.environ["OPENIB"]
    if missing := missing_tools():
        print(
            f"warning: building bml without RDMA, for lack of {' and '.join(missing)}. For RDMA, "
            "install them (on Debian: apt-get install cmake make g++ libclang-dev), and then run "
            "pip install again with --force-reinstall --no-cache-dir.",
            file=sys.stderr,
        )
        return ""
    return "openib-dlopen"


@contextlib.contextmanager
def with_rdma(settings: Settings) -> Iterator[Settings]:
    feature = rdma_feature()
    arguments = ["--features", feature] if feature else []
    arguments += maturin.get_maturin_pep517_args(settings)
    try:
        yield {**(settings or {}), "maturin.build-args": arguments}
    except SystemExit:
        if feature:
            hint = "If an rdma-* crate failed, `OPENIB= pip install ...` builds bml without RDMA."
            print(hint, file=sys.stderr)
        raise


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    needs_cmake = os.environ.get("OPENIB") != "" and missing_tools() == ["cmake"]
    requirements: list[str] = maturin.get_requires_for_build_wheel(config_settings)
    return [*requirements, "cmake"] if needs_cmake else requirements


get_requires_for_build_editable = get_requires_for_build_wheel


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with with_rdma(config_settings) as settings:
        return str(maturin.build_wheel(wheel_directory, settings, metadata_directory))


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with with_rdma(config_settings) as settings:
        return str(maturin.build_editable(wheel_directory, settings, metadata_directory))
