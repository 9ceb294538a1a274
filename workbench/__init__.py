"""A terminal workbench for GPU machines.

The public Python surface is `__version__`. Every module under this package is internal:
scripts should use the commands, their `--json` output and the Parquet columns.
"""

from workbench.protocol import VERSION as __version__

__all__ = ["__version__"]
