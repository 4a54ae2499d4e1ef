"""The command, the stubs and the import."""

import json
import os
import signal
import sys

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
