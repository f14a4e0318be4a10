"""Calibrates an SIR model to an outbreak of influenza at an English boarding school in 1978.

The counts are from the British Medical Journal (1978), as tabulated in the
R package `outbreaks`. Give a file name, such as influenza.png, to save a figure.
"""

import sys

import numpy as np
from scipy import integrate, stats

import enkal as ek

BOYS = 763
IN_BED = np.array([3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4])
PRIOR = {"beta": stats.lognorm(0.7, scale=1.5), "gamma": stats.lognorm(0.7, scale=0.4)}


def simulate(p):
    """Boys in bed on each day, from one case on the day before the first count."""

    def rates(state, _):
        susceptible, infected = state
        infections = p["beta"] * susceptible * infected / BOYS
        return -infections, infections - p["gamma"] * infected

    infected = integrate.odeint(rates, [BOYS - 1, 1], np.arange(len(IN_BED) + 1))[1:, 1]
    return {"in_bed": infected, "R0": p["beta"] / p["gamma"]}  # R0 has no data, so it is a forecast


problem = ek.Problem(simulate, prior=PRIOR, data={"in_bed": IN_BED}, noise=ek.Noise.negative_binomial())


def draw(posterior, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplot_mosaic("AAB;AAC", figsize=(9, 4), layout="constrained")
    posterior.plot_predictions("in_bed", x=np.arange(1, len(IN_BED) + 1), ax=axes["A"])
    posterior.plot_marginals("beta", ax=axes["B"]).set_xlabel("infection rate per day")
    posterior.plot_predictions("R0", ax=axes["C"]).set_xlabel("reproduction number $R_0$")
    title = f"Influenza in a boarding school: {posterior.verdict.level} after {posterior.runs} model runs"
    axes["A"].set(xlabel="day", ylabel="boys in bed", title=title)
    figure.savefig(path, dpi=130)


if __name__ == "__main__":
    posterior = ek.sample(problem, seed=0)
    print(posterior.summary(), end="\n\n")
    print(ek.optimize(problem, regularization=0, seed=0).summary())
    if len(sys.argv) > 1:
        draw(posterior, sys.argv[1])
