"""What `bml env torch` changes in PyTorch: a request for Gloo gets bml."""

import functools
import importlib
import importlib.util
import inspect
import os
import sys
import warnings
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

import torch.distributed as dist

c10d: Any = dist.distributed_c10d

# `bml env torch` sets this to a sentence, with which Gloo fails wherever this module did not run.
GUARD, GUARD_START = "GLOO_SOCKET_IFNAME", "(bml env torch"

LAUNCHER = "torch.distributed.launcher.api"


def install(create: Callable[..., Any]) -> None:
    if hasattr(dist.Backend, "_ensure_backend_registered"):
        dist.Backend.register_backend("gloo", create, extended_api=True, devices=["cpu", "cuda"])
    else:
        dist.Backend.register_backend("bml_gloo", create, extended_api=True, devices=["cpu"])
        rename_requests()
    if dist.is_gloo_available():
        allow_explicit_gloo()
    sys.meta_path.insert(0, LauncherFinder())


def rename_requests() -> None:
    """Before 2.14 Gloo is no plug-in, so the request itself has to name another backend."""
    original = c10d._new_process_group_helper
    signature = inspect.signature(original)

    @functools.wraps(original)
    def new_group(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        asked_for = call.arguments["backend"]
        backends = set(c10d.BackendConfig(asked_for).get_device_backend_map().values())
        if "gloo" not in backends:
            return original(*args, **kwargs)
        if len(backends) > 1:
            raise RuntimeError(
                f"bml shares a group with another backend ({asked_for}) only from PyTorch 2.14; "
                "upgrade, or make a group for each backend"
            )
        call.arguments["backend"] = "bml_gloo"
        group, store = original(*call.args, **call.kwargs)
        if group in c10d._world.pg_map:
            c10d._world.pg_map[group] = (asked_for, store)
            c10d._world.pg_backend_config[group] = str(c10d.BackendConfig(asked_for))
        return group, store

    c10d._new_process_group_helper = new_group


def allow_explicit_gloo() -> None:
    """Code that builds Gloo's own class, as RPC does, gets it, with a warning."""
    original = c10d.ProcessGroupGloo.__init__

    def construct(self: object, *args: Any, **kwargs: Any) -> None:
        warnings.warn(
            "this ProcessGroupGloo runs on Gloo, without failover; "
            "bml carries the groups of init_process_group and new_group",
            stacklevel=2,
        )
        is_guarded = os.environ.get(GUARD, "").startswith(GUARD_START)
        guard = {GUARD: os.environ.pop(GUARD)} if is_guarded else {}
        try:
            original(self, *args, **kwargs)
        finally:
            os.environ.update(guard)

    c10d.ProcessGroupGloo.__init__ = construct


class LauncherFinder:
    """Adapts torchrun when it is imported, which few of the programs that import torch do."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != LAUNCHER:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        loader: Any = spec and spec.loader
        if loader is not None:
            execute = loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                if module.__name__ == LAUNCHER:
                    module.launch_agent = with_relay(module.launch_agent)

            loader.exec_module = execute_and_adapt
        return spec


def with_relay(launch_agent: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(launch_agent)
    def launch(config: Any, *args: Any, **kwargs: Any) -> Any:
        if config.max_nodes == 1:
            return launch_agent(config, *args, **kwargs)
        with importlib.import_module("bml.torch._relay").relayed_stores():
            return launch_agent(config, *args, **kwargs)

    return launch
