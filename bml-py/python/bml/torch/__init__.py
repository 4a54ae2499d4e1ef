"""The `torch.distributed` backend named "bml", for CPU tensors.

PyTorch finds it by itself. A program needs this import only before PyTorch 2.14, and only under
`TORCH_DEVICE_BACKEND_AUTOLOAD=0`.
"""

import _bml_torch

_bml_torch.register()
