"""The command, the stubs and the import."""

import json
import os
import pathlib
import runpy
import signal
import sys

import pytest
from support import command, run

import bml


def test_check_starts_itself_as_each_rank():
    report = json.loads(run(command("check", "-n", "3", "--json")).stdout)
    assert (report["ok"], report["size"]) == (True, 3)
    assert report["messages"]["received"] > 0


def test_the_command_has_its_own_name_and_statuses():
    assert run(command("--version")).stdout == f"bml {bml.__version__}\n"
    assert "Usage: bml " in run(command("nonsense"), 2).stderr
    assert "tcp" in run(command("info")).stdout
    assert "status 7" in run(command("run", "-n", "2", "--", "sh", "-c", "exit 7"), 1).stderr


def test_env_says_that_the_package_has_no_provider():
    done = run(command("env", "openmpi"), 2)
    assert done.stdout == ""
    assert "Python package" in done.stderr and "make install" in done.stderr


def test_ranks_inherit_nothing_from_python():
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("LC_", "LANG"))}
    script = "echo ${LC_CTYPE-unset}; sed -n 's/^SigIgn:.//p' /proc/self/status"
    done = run(command("run", "-n", "1", "--", "sh", "-c", script), env=environment)
    locale, ignored = done.stdout.split()
    assert locale == "unset"
    assert not int(ignored, 16) & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1)


def test_importing_starts_nothing():
    script = """import bml, os, sys
print(len(os.listdir("/proc/self/task")), {"asyncio", "numpy", "torch"} & set(sys.modules))"""
    assert run([sys.executable, "-c", script]).stdout == "1 set()\n"


def test_the_stubs_match_the_module(tmp_path):
    done = run([sys.executable, "-m", "mypy.stubtest", "bml._native"], cwd=tmp_path)
    assert "Success" in done.stdout


def test_classes_that_bml_makes_cannot_be_made_otherwise():
    for make in (bml.Group, bml.Request, lambda: bml.Endpoint.__new__(bml.Group)):
        with pytest.raises(TypeError):
            make()


def test_the_build_has_rdma_if_it_has_the_tools_and_else_says_so(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(pathlib.Path(__file__).parent.parent)
    backend = runpy.run_path("backend/bml_build.py")

    def arguments():
        with backend["with_rdma"]({"maturin.build-args": "--locked"}) as settings:
            return settings["maturin.build-args"]

    for tool in ("cargo", "make", "c++"):
        (tmp_path / tool).touch(0o755)
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path), "LIBCLANG_PATH": str(tmp_path)})
    assert backend["get_requires_for_build_wheel"]() == ["cmake"]
    (tmp_path / "cmake").touch(0o755)
    assert arguments() == ["--features", "openib-dlopen", "--locked"]

    os.environ["LIBCLANG_PATH"] = str(tmp_path / "nothing")
    assert arguments() == ["--locked"]
    assert "without RDMA, for lack of libclang" in capsys.readouterr().err
    os.environ["OPENIB"] = "openib-dlopen"
    assert arguments() == ["--features", "openib-dlopen", "--locked"]
