"""The cheapest way to meet a deadline, or the fastest within a budget."""

import math
import warnings
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from jaxscale.analysis import FitResult
from jaxscale.analysis.transformers.requests import MODEL_COLUMNS
from jaxscale.core import units
from jaxscale.core.errors import InputError, JaxscaleWarning
from jaxscale.learning import ScaledSchedule, scale_schedule
from jaxscale.planning import advice, refusals, search
from jaxscale.planning.basis import basis_of, knows_hardware
from jaxscale.planning.goals import Option, parse_goal
from jaxscale.planning.limits import parse_limits
from jaxscale.planning.market import Market, Prices
from jaxscale.planning.offers import Amount, OfferTable, parse_currency
from jaxscale.planning.reliability import parse_reliability
from jaxscale.planning.result import Plan, Scope
from jaxscale.planning.scaling_market import ScalingMarket
from jaxscale.planning.scenario import as_measured, check_fit
from jaxscale.planning.sensitivity import parse_target, upgrades
from jaxscale.planning.transformer_market import TransformerMarket
from jaxscale.planning.workload import parse_workload


def _chooses_layout(fit: FitResult | None, columns: dict[str, Any]) -> bool:
    """Whether the plan is a transformer's. A fit on unnamed devices keeps its layout if it can."""
    given = {name for name, value in columns.items() if value is not None}
    if fit is None:
        if not given & set(MODEL_COLUMNS):
            raise InputError(
                "A plan needs a model or a fit. Give --model, such as llama-3.1-8b or a "
                "config.json, or the file from `jaxscale fit --out`."
            )
        return True
    check_fit(fit)
    if fit.transformer is None:
        return False
    asks_for_shape = given - {"shard_size", "global_batch_tokens"}
    return fit.training is None or knows_hardware(fit) or bool(asks_for_shape)


def _schedule(
    market: Market, option: Option, base_lr: Amount, told_base: bool, critical_batch: Any
) -> tuple[ScaledSchedule | None, list[str]]:
    """The learning rate for the option's batch, and the warnings that go with it."""
    if base_lr is None:
        return None, []
    units.parse_number(base_lr, "--base-lr")
    if market.request.base_batch is None:
        raise InputError(
            "--base-lr needs the batch size of the measured runs, which this fit lacks. Fit again "
            "with --batch-per-device."
        )
    optimizer, base = market.limits.optimizer, round(market.request.base_batch)
    told = {"--base-batch": told_base, "--optimizer": optimizer}
    missing = " and ".join(flag for flag, given in told.items() if not given)
    if missing and (market.sequence_length or market.request.tokens):
        return None, [f"No learning rate is given, since it would be a guess. Add {missing}."]
    batch = round(option.layout.global_batch)
    schedule = scale_schedule(
        base_lr,
        base,
        global_batch=batch,
        optimizer=optimizer or "sgd",
        critical_batch=critical_batch,
        total_steps=math.ceil(np.median(market.work.steps(batch)) - 1e-6),
        sequence_length=market.sequence_length,
    )
    return schedule, advice.rate_warnings(schedule.to_dict(), optimizer, told_base)


def plan(
    fit: FitResult | None = None,
    *,
    samples: Amount = None,
    tokens: Amount = None,
    deadline: Amount = None,
    budget: Amount = None,
    confidence: str | float = 0.9,
    goodput: Amount = None,
    mtbf: Amount = None,
    checkpoint_time: Amount = None,
    restart_time: Amount = None,
    currency: str | None = None,
    price_per_hour: Amount = None,
    offers: OfferTable | None = None,
    measured_on: str | None = None,
    hardware: str | Sequence[str] | None = None,
    memory: Amount = None,
    global_batch: Amount = None,
    batch_per_device: Amount = None,
    accumulation: Amount = None,
    max_batch_per_device: Amount = None,
    devices: Amount = None,
    max_nodes: Amount = None,
    critical_batch: Any = None,
    base_batch: Amount = None,
    base_lr: Amount = None,
    optimizer: str | None = None,
    gradient_dtype: str | None = None,
    sharding: str | None = None,
    target_efficiency: str | float = 0.9,
    **columns: Any,
) -> Plan:
    """Choose the offer, the devices and the batch, and for a transformer the whole layout.

    With a `deadline` the pick has the least cost, and otherwise the least time. Time and cost are
    those that hold with probability `confidence`, as are the deadline and the `budget`. A request
    that nothing meets raises InputError, which names the constraint and the nearest possible plan.

    Args:
        fit: of some runs. With `model` in its place, the plan rests on published runs alone.
        samples: or `tokens`: the work. With `critical_batch`, it is the work at `base_batch`.
        goodput: the share of wall time spent training. It overrides the next three.
        mtbf: the mean time between one device's failures; with `checkpoint_time` and
            `restart_time`. Failures count if any is given, and by default for a transformer.
        currency: what the prices are in. It is a label, and converts nothing.
        price_per_hour: of one node of the measured cluster.
        offers: a table of nodes to choose among. With neither, the catalogue is used.
        measured_on: the catalogue's name for the node or accelerator of the measured runs.
        hardware: names that narrow the offers.
        memory: that of one measured device, where `measured_on` does not give it.
        global_batch: held fixed; so are `batch_per_device`, `accumulation` and `devices` if given.
        max_batch_per_device: allows a batch above the largest measured.
        critical_batch: a number, a stored fit or a result. It lets the plan choose the batch.
        base_lr: the learning rate that works at `base_batch`.
        optimizer: `adam`, `sgd` or `muon`, for memory and for the learning rate's rule.
        gradient_dtype: plan as if the job used this type; likewise `sharding`.
        target_efficiency: for the bandwidth that the pick would need.
        columns: of the runs table. `model` or a shape says what is trained. `sequence_length`,
            `precision` and `framework` say how, and any other layout column holds that choice.
    """
    shaped = _chooses_layout(fit, columns)
    if samples is None and tokens is None:
        raise InputError("A plan needs the work. Give --samples or --tokens, such as 300B.")
    if all(limit is None for limit in (deadline, budget, max_nodes, devices)):
        raise InputError(
            "A plan needs a limit. Give --deadline, --budget, --devices or --max-nodes."
        )
    goal, target = parse_goal(deadline, budget, confidence), parse_target(target_efficiency)
    reliability = parse_reliability(goodput, mtbf, checkpoint_time, restart_time, shaped)
    batches = {
        "global_batch": global_batch,
        "batch_per_device": batch_per_device,
        "accumulation": accumulation,
        "max_batch_per_device": max_batch_per_device,
    }
    limits = parse_limits(batches, devices, max_nodes, optimizer, columns | {"sharding": sharding})
    prices = Prices(price_per_hour, offers, hardware)
    currency = parse_currency(currency, prices.listed)
    work = partial(parse_workload, samples, tokens, critical_batch, base_batch, reliability)
    given = limits, prices, work, gradient_dtype
    market: Market
    if shaped or fit is None:
        market = TransformerMarket(basis_of(fit, measured_on, memory), *given)
    else:
        market = ScalingMarket(as_measured(fit, measured_on, memory), *given)
    if not market.candidates:
        raise refusals.no_layout(market)

    leaders, sizes = search.Search(market.candidates, market.work, goal).solve()
    describe, pick = cache(partial(market.describe, goal=goal, reliability=reliability)), leaders[0]
    if not goal.met_by(pick):
        raise refusals.impossible(market, goal, pick, describe(pick))

    def accelerator(option: Option) -> str:
        offer = market.candidates[option.offer].offer
        return (offer.accelerator or offer).name

    each_kind = search.first_of_each([one for one in leaders if one.memory_share <= 1], accelerator)
    runners_up = search.runners_up(goal, leaders, sizes)
    rivals = dict.fromkeys([*filter(goal.met_by, each_kind), *runners_up])
    schedule, cautions = _schedule(market, pick, base_lr, base_batch is not None, critical_batch)
    cautions = [*market.warnings(pick), *reliability.warnings, *cautions]
    if max_nodes is None and devices is None and pick.layout.nodes == market.max_nodes:
        stop = units.plural(market.max_nodes, "node")
        cautions.append(f"The search stopped at {stop}. --max-nodes lets it go on.")
    notes = [*market.assumptions(pick), *market.request.assumptions, *reliability.assumptions]
    if prices.listed:
        notes.append(advice.listed_price(market.candidates[pick.offer].offer))
    for caution in cautions:
        warnings.warn(caution, JaxscaleWarning, stacklevel=2)
    return Plan(
        work=market.request,
        goal=goal,
        scope=Scope(
            market.model_name, currency, market.global_batch, limits.devices, market.max_nodes
        ),
        best=describe(pick),
        runners_up=tuple(map(describe, runners_up)),
        frontier=tuple(map(describe, search.frontier(pick, sizes))),
        by_accelerator=tuple(map(describe, each_kind)),
        upgrades=upgrades(market.elasticities(pick), pick.time, pick.cost),
        failures=reliability.cost(pick.layout.devices),
        schedule=schedule,
        excluded=tuple(market.excluded),
        assumptions=tuple(notes),
        warnings=tuple(cautions),
        fit=fit,
        **market.sections([(one, describe(one)) for one in rivals], target),
    )
