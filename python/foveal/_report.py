"""What accelerate() has done."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Tally:
    """What became of the calls for one operator.

    Attributes:
        calls: How many foveal served.
        seconds: Their time, without that of their backward passes.
        left: For each reason, how many went to the original.
    """

    calls: int = 0
    seconds: float = 0.0
    left: Mapping[str, int] = field(default_factory=dict)

    def __add__(self, other: "Tally") -> "Tally":
        left = Counter(self.left) + Counter(other.left)
        return Tally(self.calls + other.calls, self.seconds + other.seconds, dict(left))

    def __sub__(self, other: "Tally") -> "Tally":
        left = Counter(self.left) - Counter(other.left)
        return Tally(self.calls - other.calls, self.seconds - other.seconds, dict(left))


@dataclass(frozen=True, repr=False)
class Report:
    """What :meth:`Acceleration.report` returns. It prints as a table.

    Attributes:
        operators: A :class:`Tally` for each of foveal's operators that had a call.
        adapters: For each library, ``"active"``, ``"not imported"`` or ``"skipped"``, or what was left alone and why.
    """

    operators: Mapping[str, Tally]
    adapters: Mapping[str, str]

    def __repr__(self) -> str:
        served = sorted((item for item in self.operators.items() if item[1].calls), key=lambda item: -item[1].seconds)
        lines = [f"{'foveal served':<26}{'calls':>8}{'ms':>12}" if served else "foveal served no calls"]
        lines += [f"  {name:<24}{tally.calls:>8}{1e3 * tally.seconds:>12.2f}" for name, tally in served]
        left = [
            f"  {name:<24}{calls:>8}  {reason}"
            for name, tally in self.operators.items()
            for reason, calls in tally.left.items()
        ]
        if left:
            lines += ["Left to the original", *left]
        return "\n".join([*lines, "Adapters", *(f"  {name:<24}{state}" for name, state in self.adapters.items())])
