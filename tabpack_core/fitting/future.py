"""Whether the last training day is a guide to later rows: so it is with a trend, not a season."""

from dataclasses import replace

import numpy as np

from tabpack_core.base.deadline import Deadline
from tabpack_core.data.encoding import TrainingColumns
from tabpack_core.data.rows import Rows
from tabpack_core.ensemble import Ensemble
from tabpack_core.fitting.result import FitResult
from tabpack_core.planning.plan import Plan

N_ROWS = 600
# How stale a date is made, at most, as a share of the training rows' span.
_HORIZON = 0.25
# What stale dates must save of the loss without any.
_GAIN = 0.25


def are_later(is_later: np.ndarray) -> bool:
    """Whether enough of some validation rows are later ones, for selection to settle this."""
    return bool(is_later.mean() > 0.25)


def with_both_ways(plan: Plan) -> Plan:
    """Let every second member hold."""
    groups = [[replace(m, holds=at % 2 == 0) for at, m in enumerate(own)] for own in plan.groups]
    return replace(plan, groups=groups)


def choose_holds(
    result: FitResult, columns: TrainingColumns, rows: Rows, deadline: Deadline
) -> FitResult:
    """Let all members hold, or none. No member trains differently for it."""
    ensemble, recipe = result.ensemble, result.recipe
    if not ensemble.encoder.calendars:
        return result
    holds = deadline.left() > 0 and _stale_dates_help(ensemble, columns, rows)
    selected = [replace(s, member=replace(s.member, holds=holds)) for s in ensemble.selected]
    picks = [pick | {"member": pick["member"] | {"holds": holds}} for pick in recipe["selected"]]
    ensemble = replace(ensemble, selected=selected)
    return replace(result, ensemble=ensemble, recipe=recipe | {"selected": picks})


def _stale_dates_help(ensemble: Ensemble, columns: TrainingColumns, rows: Rows) -> bool:
    """Predict training rows without their dates, and with stale ones."""
    encoder, loss, rng = ensemble.encoder, ensemble.task.loss, np.random.default_rng(0)
    some = np.sort(rng.choice(len(rows), min(len(rows), N_ROWS), replace=False))
    raw, target = columns.read(some), ensemble.task.encode(rows.y, rows.weights)[some]
    stale, lags = raw.numbers.copy(), rng.uniform(0, _HORIZON, len(some))
    for calendar in encoder.calendars:
        places = encoder.places[[calendar.column, *calendar.proxies]]
        order = (times := raw.numbers[places[0]]).argsort()
        earlier = times[order].searchsorted(times - lags * (calendar.end - calendar.start))
        stale[places] = raw.numbers[places][:, order[earlier.clip(max=len(some) - 1)]]
    true = encoder.encode(raw, ensemble.blend.transforms)
    old = encoder.encode(raw._replace(numbers=stale), ensemble.blend.transforms).numeric

    def error(holds: bool) -> float:
        tells = encoder.telling.any(1, keepdims=True)
        numeric = {name: np.where(tells, old[name] * holds, x) for name, x in true.numeric.items()}
        predictions = ensemble.blend(true._replace(numeric=numeric))
        return float(loss.by_row(loss.reduce(predictions, target.values)) @ target.row_weights)

    return error(holds=True) < (1 - _GAIN) * error(holds=False)
