"""The p99 budget's verdicts on simulated models, through the real loop. The budget is 1.5 ms."""

import argparse
from collections import Counter

import numpy as np

from harness.models.simulated_latency import simulated_gate

CASES = {
    "p99 at twice the budget, 3% of calls, one at a time": (1, 3, 0.03, 1),
    "p99 at twice the budget, 3% of calls, in bursts of 15": (1, 3, 0.03, 15),
    "p99 at twice the budget, 1.1% of calls, in bursts of 15": (1, 3, 0.011, 15),
    "p99 at twice the budget, 3% of calls, in bursts of 40": (1, 3, 0.03, 40),
    "p99 at half the budget, no stalls": (0.69, 0, 0, 1),
    "p99 at half the budget, 3% of calls, in bursts of 15": (0.25, 0.74, 0.03, 15),
    "p99 at half the budget, and 0.2% of calls at twice it, in bursts of 15": (0.69, 3, 0.002, 15),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    trials = parser.parse_args().trials
    for seed, (name, figures) in enumerate(CASES.items()):
        rng = np.random.default_rng(seed)
        model = dict(zip(("fast_ms", "slow_ms", "slow_share", "burst"), figures, strict=True))
        runs = (simulated_gate(rng, {"max_p99_latency_ms": 1.5}, **model) for _ in range(trials))
        print(f"{name}: {dict(Counter(checks[0].verdict for checks, _ in runs))}")
    print("targets: under 1% pass at twice the budget, and at least 95% at half of it")


if __name__ == "__main__":
    main()
