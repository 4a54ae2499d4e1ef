"""The entry points through which PyTorch finds bml.

Every `import torch` runs this file, and fails if it does. So it stands outside the package `bml`,
and imports nothing of that until a program asks for a group.
"""

import importlib
import os
import sys
from typing import Any

SWITCH = "BML_TORCH"
"""`bml env torch` sets this to 1."""


def autoload() -> None:
    try:
        dist = sys.modules.get("torch.distributed")
        if dist is None or not dist.is_available():
            return
        if os.environ.get(SWITCH) == "1":
            register()
            importlib.import_module("_bml_torch.redirect").install(creator("gloo"))
        elif not hasattr(dist.Backend, "_ensure_backend_registered"):
            # From 2.14 PyTorch calls `register` itself, when a program names the backend.
            register()
    except Exception as error:
        if os.environ.get(SWITCH) == "1":
            print(f"bml: error: cannot take Gloo's place in PyTorch: {error!r}", file=sys.stderr)


def register() -> None:
    from torch.distributed import Backend

    # With "cuda" listed, such a tensor reaches bml and gets an error that has a remedy.
    Backend.register_backend("bml", creator("bml"), extended_api=True, devices=["cpu", "cuda"])


def creator(asked_for: str) -> Any:
    def create(options: Any, _backend_options: object) -> object:
        return importlib.import_module("bml.torch._groups").create(options, asked_for)

    return create
