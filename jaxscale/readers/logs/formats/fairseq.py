"""fairseq, in its simple, JSON and tqdm styles. `wps` is the tokens of all devices a second."""

from jaxscale.readers.logs.clock import PAUSES
from jaxscale.readers.logs.log import NUMBER, WHOLE, Format, Log, Run, Series
from jaxscale.readers.logs.settings import Settings
from jaxscale.readers.measures import TOKENS

# Validation has no `ups`. The lines of steps, and then those that sum up an epoch.
_STYLES = (
    (r'wps(?:=|": ")', r'"?, "?ups(?:=|": ")', r'"?, "?wpb(?:=|": ")', r'num_updates(?:=|": ")'),
    (r"wps ", r" \| ups ", r" \| wpb ", r"num_updates "),
    (r'train_wps": "', r'", "train_ups": "', r'", "train_wpb": "', r'train_num_updates": "'),
)


def _figures(log: Log) -> tuple[Series, Series]:
    """The tokens a second and the tokens a step."""
    for rate, steps, tokens, count in _STYLES:
        pattern = (
            rf"{rate}({NUMBER}){steps}{NUMBER}{tokens}({NUMBER})[^\n\r]{{0,200}}?{count}({NUMBER})"
        )
        if matches := list(log.matches(pattern)):
            rates = log.series_at([(float(m[1]), float(m[3]), m.start()) for m in matches])
            return rates, log.series_at([(float(m[2]), float(m[3]), m.start()) for m in matches])
    # Until 2018 the lines had no count of updates.
    return (
        log.series(rf"wps=(?P<value>{NUMBER}), wpb={NUMBER}, bsz={NUMBER}, lr="),
        log.series(rf"wpb=(?P<value>{NUMBER}), bsz={NUMBER}, lr="),
    )


def _read(log: Log) -> Run:
    rates, tokens = _figures(log)
    facts = {
        "devices": log.number(rf"training on ({WHOLE}) (?:devices|GPUs)"),
        "tokens_per_step": tokens.median(),
        "params": log.number(rf"model params: ({WHOLE})"),
        "precision": Settings(log, rates).precision(),
    }
    # `wps` is over the wall time since the last line, validation and checkpoints included.
    unbroken = rates.where(~log.follows(PAUSES, rates.lines))
    pace = unbroken if unbroken.size > 2 else rates
    return Run(pace, TOKENS, facts, pace_name="wps", counter=rates)


FORMAT = Format(
    "fairseq",
    ("num_updates=", 'num_updates": "', "| num_updates ", "%, gnorm="),
    _read,
    start=r"training on \d+ (?:devices|GPUs)",
    framework="fairseq",
    opens_last=True,
)
