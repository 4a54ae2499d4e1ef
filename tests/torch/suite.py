"""Runs PyTorch's own distributed_test.py, from the installed package, and prints JSON verdicts.

    suite.py BACKEND CARRIER RANKS [REGEX]

BACKEND is what the cases ask for, and CARRIER is what each rank must then find that it got.
PyTorch's driver starts an interpreter for each rank of each case. This one imports once and forks.
"""

import json
import multiprocessing
import multiprocessing.connection
import os
import re
import sys
import unittest

BACKEND, CARRIER, RANKS = sys.argv[1:4]
PATTERN = sys.argv[4] if len(sys.argv) > 4 else ""
AT_ONCE = max(1, 10 // int(RANKS))
FORK = multiprocessing.get_context("fork")

# The suite reads these as it is imported. OpenMP's threads would not survive a fork.
os.environ.update(BACKEND=BACKEND, WORLD_SIZE=RANKS, INIT_METHOD="file://", OMP_NUM_THREADS="1")
del sys.argv[1:]

import torch  # noqa: E402
import torch._dynamo  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch.testing._internal import common_distributed, common_utils  # noqa: E402

if BACKEND == "bml":
    for feature in ("plugin", "ddp", "subgroup", "gpu"):
        common_distributed.DistTestCases.backend_feature[feature].add("bml")

from torch.testing._internal.distributed import distributed_test as suite  # noqa: E402

common_utils.SEED = 1234
# Its barriers between ranks are files, and give up too soon for a busy machine.
suite.Barrier.sync.__func__.__defaults__ = (None, 120)


class Case(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    def setUp(self):
        os.environ["INIT_METHOD"] = "file://"
        super().setUp()
        suite.INIT_METHOD = os.environ["INIT_METHOD"]
        self._start_processes(FORK.Process)

    def run_test(self, *args):
        backend = dist.group.WORLD._get_backend(torch.device("cpu"))
        assert backend.name() == CARRIER, f"the case ran on {backend.name()}"
        super().run_test(*args)


def run(name, pipe):
    os.dup2(2, 1)
    result = unittest.TestResult()
    unittest.TestSuite([Case(name)]).run(result)
    problems = [text for _, text in result.errors + result.failures]
    if problems:
        print(f"--- {name}", *problems, "--- end", sep="\n", file=sys.stderr)
        pipe.send({"verdict": "failed"})
    elif result.skipped:
        pipe.send({"verdict": "skipped", "why": result.skipped[0][1]})
    else:
        pipe.send({"verdict": "passed"})


def main():
    names = unittest.TestLoader().getTestCaseNames(Case)
    waiting = [name for name in names if re.search(PATTERN, name)]
    running, verdicts = {}, {}
    while waiting or running:
        if waiting and len(running) < AT_ONCE:
            name = waiting.pop()
            ours, theirs = FORK.Pipe()
            process = FORK.Process(target=run, args=(name, theirs))
            process.start()
            running[process.sentinel] = name, process, ours, theirs
            continue
        for sentinel in multiprocessing.connection.wait(list(running)):
            name, process, ours, _ = running.pop(sentinel)
            process.join()
            verdicts[name] = ours.recv() if ours.poll() else {"verdict": "failed"}
    print(json.dumps(verdicts, sort_keys=True))


main()
