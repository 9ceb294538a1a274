"""A terminal workbench for GPU machines.

The public Python surface is `read`, `compare`, `measure`, `InputError` and `__version__`. Every module under this
package is internal. Importing it loads only the standard library, since training scripts do that for `measure`.
"""

import importlib
from typing import TYPE_CHECKING

from workbench.measuring import measure
from workbench.protocol import VERSION as __version__
from workbench.protocol.errors import InputError

if TYPE_CHECKING:
    from workbench.api import compare, read

__all__ = ["InputError", "__version__", "compare", "measure", "read"]


def __getattr__(name: str) -> object:
    if name in ("read", "compare"):
        return getattr(importlib.import_module("workbench.api"), name)
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
