"""Does the one-step error of fitted value iteration grow like 1/(1 - planning discount)?

The paper's Assumption 4 supposes so, which is the power 1 in the last two columns of the second
table. Tetris is 10 by 20, with its default features.
"""

import nearsight as ns

SEEDS = range(3)


def cases():
    # Five horizons at the highest discount, so that the starting weights are forgotten.
    patient = ns.FittedValueIteration(iterations=250, steps=20_000)
    yield from ((f"Tetris, seed {seed}", ns.domains.tetris(), patient, seed) for seed in SEEDS)
    yield "Garnet, bins:10", ns.domains.garnet(), ns.FittedValueIteration("bins:10"), 0
    yield "Queue, poly:1", ns.domains.queue(), ns.FittedValueIteration("poly:1"), 0
    policy_iteration = ns.LambdaPolicyIteration("poly:1", trace_decay=1, iterations=20)
    yield "Queue, poly:1, λ = 1", ns.domains.queue(), policy_iteration, 0


def power(growth):
    if growth is None:
        return "none"
    low, high = growth.interval
    return f"{growth.exponent:z.2f} ({low:z.2f} to {high:z.2f}), {growth.verdict.replace('_', ' ')}"


def main():
    found = {
        name: ns.theory.analyze_errors(problem, solver=solver, rng=seed)
        for name, problem, solver, seed in cases()
    }
    print("| Problem | Planning discount | Largest | RMS | ε | Skewness | Excess kurtosis |")
    print("|---|---|---:|---:|---:|---:|---:|")
    for name, analysis in found.items():
        for trace in analysis.traces:
            error = trace.settled
            sizes = error.largest, error.rms, error.epsilon, error.skewness, error.excess_kurtosis
            cells = ["diverged"] * 5 if trace.diverged else [f"{size:.3g}" for size in sizes]
            print(f"| {name} | {trace.planning_discount} | {' | '.join(cells)} |")
    print("\n| Problem | Power for the largest error (95% interval) | Power for the RMS |")
    print("|---|---|---|")
    for name, analysis in found.items():
        print(f"| {name} | {power(analysis.growth)} | {power(analysis.rms_growth)} |")


if __name__ == "__main__":
    main()
