"""Other ways to predict throughput. Each takes the runs seen and the layouts ahead."""

import importlib.util
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

Peer = Callable[[pd.DataFrame, pd.DataFrame], np.ndarray]


def ideal(seen: pd.DataFrame, ahead: pd.DataFrame) -> np.ndarray:
    """Linear scaling from the smallest run."""
    return (seen.throughput / seen.devices).iloc[0] * ahead.devices.to_numpy()


def last_efficiency(seen: pd.DataFrame, ahead: pd.DataFrame) -> np.ndarray:
    """Linear scaling from the largest run."""
    return ideal(seen.iloc[::-1], ahead)


def last_slope(seen: pd.DataFrame, ahead: pd.DataFrame) -> np.ndarray:
    """Carry on the last rise in device-seconds a sample, if both of its runs span nodes."""
    devices, cost = seen.devices.to_numpy(), (seen.devices / seen.throughput).to_numpy()
    rise = max(cost[-1] - cost[-2], 0) if seen.nodes.iloc[-2] > 1 else 0
    steps = (ahead.devices.to_numpy() - devices[-1]) / (devices[-1] - devices[-2])
    return ahead.devices.to_numpy() / (cost[-1] + rise * steps)


def last_doubling(seen: pd.DataFrame, ahead: pd.DataFrame) -> np.ndarray:
    """Add the last doubling's rise in device-seconds a sample at each further doubling."""
    size, cost = np.log(seen.devices.to_numpy()), (seen.devices / seen.throughput).to_numpy()
    slope = max(cost[-1] - cost[-2], 0) / (size[-1] - size[-2])
    return ahead.devices.to_numpy() / (cost[-1] + slope * (np.log(ahead.devices) - size[-1]))


def _universal(seen: pd.DataFrame, ahead: pd.DataFrame, coherence: bool) -> np.ndarray:
    """Least squares on throughput, as in R's usl. On log throughput both laws score worse."""
    one, most = (seen.throughput / seen.devices).max(), seen.throughput.max()

    def law(x: np.ndarray, runs: pd.DataFrame) -> np.ndarray:
        n = runs.devices.to_numpy(float)
        return one * np.exp(x[0]) * n / (1 + x[1] * (n - 1) + coherence * x[2] * n * (n - 1))

    best = least_squares(
        lambda x: (law(x, seen) - seen.throughput.to_numpy()) / most,
        [0, 0.01, 1e-6],
        bounds=([-9, 0, 0], [9, 1, 1]),
        x_scale="jac",
    )
    return law(best.x, ahead)


def amdahl(seen: pd.DataFrame, ahead: pd.DataFrame) -> np.ndarray:
    """Amdahl's law."""
    return _universal(seen, ahead, coherence=False)


def usl(seen: pd.DataFrame, ahead: pd.DataFrame) -> np.ndarray:
    """Gunther's universal scalability law."""
    return _universal(seen, ahead, coherence=True)


def _layout(runs: pd.DataFrame) -> list[np.ndarray]:
    columns = ("nodes", "devices", "batch_per_device", "accumulation")
    return [runs[name].to_numpy(float) for name in columns]


def pollux(seen: pd.DataFrame, ahead: pd.DataFrame) -> np.ndarray:
    """The model of Qiao et al. 2021, fitted to log step times alone.

    Light penalties on the overlap and on the cost of each device serve it well on few runs.
    """
    known, measured, crossed = _layout(seen), seen.throughput.to_numpy(), seen.nodes.max() > 1
    _, devices, batch, _ = known
    unit, usual = devices[0] * batch[0] / measured[0], batch[0]

    def law(x: np.ndarray, layout: list[np.ndarray]) -> np.ndarray:
        nodes, devices, batch, steps = layout
        compute = x[0] + x[1] * batch / usual
        across = (nodes > 1) & crossed  # an unseen network is as the node
        sync = np.where(across, x[2] + x[3] * (devices - 2), x[4] + x[5] * (devices - 2))
        last = (compute ** x[6] + (sync * (devices > 1)) ** x[6]) ** (1 / x[6])
        return devices * batch * steps / ((compute * (steps - 1) + last) * unit)

    def misses(x: np.ndarray) -> np.ndarray:
        penalties = 0.1 * x[3] / x[2], 0.1 * x[5] / x[4], 0.03 * (x[6] - 1)
        return np.append(np.log(law(x, known) / measured), penalties)

    start = [0.1, 0.9, 0.1, 0.001, 0.1, 0.001, 1.1]
    bounds = ([1e-8] * 6 + [1], [np.inf] * 6 + [10])
    return law(least_squares(misses, start, bounds=bounds, max_nfev=30).x, _layout(ahead))


def extrap_model(seen: pd.DataFrame) -> Callable:
    """Extra-P's model of device-seconds for each sample, as a function of devices."""
    from extrap.entities.coordinate import Coordinate
    from extrap.entities.measurement import Measurement
    from extrap.modelers.single_parameter.basic import SingleParameterModeler

    cost = seen.devices / seen.throughput
    points = [
        Measurement(Coordinate(float(devices)), None, None, [value])
        for devices, value in zip(seen.devices, cost / cost.iloc[0], strict=True)
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # it asks for five points
        function = SingleParameterModeler().create_model(points).hypothesis.function
    return lambda devices: function.evaluate(float(devices)) * cost.iloc[0]


def extrap(seen: pd.DataFrame, ahead: pd.DataFrame) -> np.ndarray:
    """The Extra-P package. A cost that is not positive falls back to the last one measured."""
    cost = np.array([*map(extrap_model(seen), ahead.devices)], float)
    return np.where(cost > 0, ahead.devices / cost, last_efficiency(seen, ahead))


def adaptdl(seen: pd.DataFrame, ahead: pd.DataFrame) -> np.ndarray:
    """The AdaptDL package's `fit_perf_params`.

    It needs each run's compute time. That is the step less `sync_time` where the runs have one,
    and otherwise the smallest run's time for each sample.
    """
    from adaptdl.goodput import GoodputFunction, fit_perf_params

    nodes, devices, batch, steps = _layout(seen)
    step = devices * batch * steps / seen.throughput.to_numpy()
    if "sync_time" in seen:
        compute = (step - seen.sync_time.to_numpy()) / steps
    else:
        compute = np.minimum(step[0] / steps[0] * batch / batch[0], step / steps)
    fitted = fit_perf_params(nodes, devices, batch, compute, step - compute * (steps - 1))
    nodes, devices, batch, steps = _layout(ahead)
    return GoodputFunction(fitted, (1.0, 1.0), 1).throughput(nodes, devices, batch, steps - 1)


def available() -> dict[str, Peer]:
    """The peers, with the two packages where they are installed."""
    peers = {
        "ideal": ideal,
        "last efficiency": last_efficiency,
        "last slope": last_slope,
        "last doubling": last_doubling,
        "Amdahl": amdahl,
        "USL": usl,
        "Pollux's model": pollux,
    }
    packages = {"Extra-P": extrap, "AdaptDL": adaptdl}
    installed = {k: f for k, f in packages.items() if importlib.util.find_spec(f.__name__)}
    return peers | installed
