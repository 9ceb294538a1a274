"""A terminal workbench for GPU machines.

The public Python surface is `measure` and `__version__`. Every module under this package is internal:
scripts should use the commands, their `--json` output and the Parquet columns.
"""

from workbench.measuring import measure
from workbench.protocol import VERSION as __version__

__all__ = ["__version__", "measure"]
