"""How often `workbench trend` finds a drop, and how often it invents one, in made-up series of ten runs."""

import math
import random
from collections.abc import Sequence

from workbench.analysis.trend.steps import fit_steps

RUNS = 10
SEEDS = 1000
SUITES = {
    "1 figure, 1% noise": [0.01],
    "23 figures, 1% noise": [0.01] * 23,
    "1 figure, 5% noise": [0.05],
    "1 figure with 1%, among 20 with 0.3% to 5%": [0.01, *[0.003, 0.005, 0.01, 0.02, 0.05] * 4],
}


def steps_found(noises: Sequence[float], seed: int, drop_at: int = RUNS) -> list[tuple[int, ...]]:
    """For each figure. The first is 5% lower from the run `drop_at` on."""
    rng = random.Random(seed)
    every = [[rng.gauss(0, noise) for _ in range(RUNS)] for noise in noises]
    every[0][drop_at:] = [value + math.log(0.95) for value in every[0][drop_at:]]
    return [fit.steps for fit in fit_steps(every, peers=[True] * len(every))]


def main() -> None:
    for name, noises in SUITES.items():
        invented = sum(any(steps_found(noises, seed)) for seed in range(SEEDS))
        found = {at: sum(steps_found(noises, seed, at)[0] == (at,) for seed in range(SEEDS)) for at in (6, 8, 9)}
        shares = ", ".join(f"at run {at} {count / SEEDS:.0%}" for at, count in found.items())
        print(f"{name}: a change in {invented / SEEDS:.1%} of steady series; a drop found {shares}")


if __name__ == "__main__":
    main()
