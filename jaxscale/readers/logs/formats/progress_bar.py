"""A tqdm bar for each epoch, in a log that does not show which framework drew it."""

from jaxscale.readers.logs.formats import lightning

FORMAT = lightning.FORMAT._replace(
    name="progress bar", framework="", signs=("%|", "it ["), priority=lightning.FORMAT.priority - 1
)
