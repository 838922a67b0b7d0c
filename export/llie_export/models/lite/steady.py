"""Keep a stream's reading steady over time, and find its cuts. This is `llie.pipelines.history`, inside the graph."""

import torch
from torch import Tensor, nn

from llie.pipelines.history import LAG, LEAST_CUT, MOST, OTHER_LIGHT, SUDDEN, TIME_CONSTANT
from llie_export.models.layers import ramp
from llie_export.models.lite.meter import READING
from llie_export.models.lite.planes import halve

CELLS = 256
_LENGTHS = (1, 1, CELLS, CELLS, READING)
STATE = sum(_LENGTHS)


def cells_of(thumbnail: Tensor) -> Tensor:
    """N×CELLS logs of the brightness. The offset keeps the noise of black from counting."""
    return torch.log(halve(thumbnail[:, :1]).clamp(min=0) + 2).flatten(1)


def _sorted(values: Tensor) -> Tensor:
    return values.topk(CELLS).values


def _quantile(descending: Tensor, share: float) -> Tensor:
    index = round((1 - share) * (CELLS - 1))
    return descending[:, index : index + 1]


def _spread(descending: Tensor, share: float) -> Tensor:
    """How far apart the middle `share` of the cells' changes lie. A fade or a small mover adds nothing to it."""
    return _quantile(descending, 0.5 + share / 2) - _quantile(descending, 0.5 - share / 2)


def _motion(step: Tensor, drift: Tensor) -> tuple[Tensor, Tensor]:
    """How surely the camera pans, and how surely too fast for an average to gain. Both changes are sorted."""
    # Noise leaves a frame nearer to the running mean than to the last frame. Motion takes it further.
    panning = ramp(_spread(drift, 0.6) / (_spread(step, 0.6) + 0.002), 0.9, 1.2)
    return panning, panning * ramp(_spread(drift, 1 / 3), 0.022, 0.04)


class Steady(nn.Module):
    """Takes a flat reading, its cells, the seconds since the last frame, and the last state, or zeros.

    Gives the reading to use; whether the past is of use, which is 0 at the start of a shot and in a fast pan; how
    surely the camera pans; and the next state.
    """

    def forward(self, reading: Tensor, cells: Tensor, elapsed: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        seen, lately, last_cells, mean_cells, mean_reading = state.split(_LENGTHS, 1)
        step = cells - last_cells
        change = _quantile(_sorted(step.abs()), MOST[1])
        # Motion moves the levels about, and so leaves them much the same once they are sorted.
        of_levels = _quantile(_sorted((_sorted(cells) - _sorted(last_cells)).abs()), MOST[1])
        # A stream may start in motion, so its first change has nothing to be sudden against.
        has_pace = seen > 1.5
        sudden = has_pace & (change > SUDDEN * lately)
        cut = (seen < 0.5) | ((change > LEAST_CUT) & (sudden | (of_levels > OTHER_LIGHT)))
        continuing = 1 - cut.float()

        # The average hurries to keep within LAG of a change that most cells share.
        drift = _sorted(cells - mean_cells)
        fade = torch.maximum(_quantile(drift, MOST[0]), -_quantile(drift, MOST[1])).clamp(min=LAG)
        memory = torch.minimum(torch.exp(elapsed * (-1 / TIME_CONSTANT)), LAG / fade) * continuing
        panning, fast = _motion(_sorted(step), drift)
        mean_cells = cells + memory * (mean_cells - cells)
        mean_reading = reading + memory * (mean_reading - reading)

        usual = 0.6 * lately + 0.4 * torch.minimum(change, 2 * lately + LAG)
        lately = torch.where(has_pace, usual, change)
        following = torch.cat([(seen + 1).clamp(max=2), lately, cells, mean_cells, mean_reading], 1)
        return mean_reading, (continuing * (1 - fast)).view(-1, 1, 1, 1), panning.view(-1, 1, 1, 1), following
