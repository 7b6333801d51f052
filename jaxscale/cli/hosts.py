"""What the commands that run on devices share: their options, and how a broken job ends."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from jaxscale.cli import output
from jaxscale.cli.flags import Text, option
from jaxscale.core.errors import InputError, JaxscaleError

_FOUND = "Found automatically under Slurm, Open MPI and TPU pods."
Emulate = Annotated[int | None, option("N", "Emulate N devices on the CPU, in each process.")]
Coordinator = Annotated[Text, option("HOST:PORT", f"Where process 0 listens. {_FOUND}")]
Processes = Annotated[int | None, option("N", "Processes in the whole job.")]
ProcessId = Annotated[int | None, option("I", "This process's number, from 0.")]
Timeout = Annotated[str, option("TIME", "How long a peer may take to join, or stay silent.")]


@contextmanager
def job(emulate: int | None) -> Iterator[None]:
    """Run a measurement. If it fails among other processes, say why and leave at once.

    On an ordinary exit JAX would wait for peers that are gone, and then abort.
    """
    if emulate is not None and "jax" not in sys.modules:
        os.environ["JAX_PLATFORMS"] = "cpu"  # leave any accelerator to whoever is using it
    import jax

    try:
        yield
    except (JaxscaleError, KeyboardInterrupt) as error:
        if not jax.distributed.is_initialized():
            raise
        if isinstance(error, KeyboardInterrupt):
            os._exit(130)
        output.fail(error)
        sys.stderr.flush()
        os._exit(2 if isinstance(error, InputError) else 1)
