"""Read the logs and tables that people already have.

Data passes one way, and `entry` drives it:

    files      paths to bytes, and bytes to text
    records    what those hold: tables (`tabular`), logged runs (`logs`, `histories`)
    runs       records to checked rows of the measurement tables, joined over all files
"""

from jaxscale.readers.entry import read, read_groups, require_devices
from jaxscale.readers.named_columns import read_layouts, read_table
from jaxscale.readers.typed import parse_runs

__all__ = ["parse_runs", "read", "read_groups", "read_layouts", "read_table", "require_devices"]
