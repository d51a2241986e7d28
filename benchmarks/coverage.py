"""`python -m benchmarks.coverage` prints how often the 95% intervals hold the truth, in simulation.

Each cohort has three classes, and groups whose sizes differ severalfold. A tile's score for its own
class is raised by an amount that varies by group, so the tiles of a group err together.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import click
import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from histocaps.train.evaluation.comparison import compare
from histocaps.train.evaluation.estimates import Estimate, estimate_all
from histocaps.train.evaluation.intervals import TAIL, auc_interval, proportion_interval

Array = NDArray[Any]

CLASSES = 3
GROUPS = (3, 5, 10, 30, 200)
METRICS = ("accuracy", "balanced_accuracy", "recall", "auc")


class Scenario(NamedTuple):
    skill: float = 2.2  # How far the true class's score is raised, in deviations of the noise.
    spread: float = 0.8  # The deviation of that between groups.
    failing: float = 0.0  # The share of groups on which the model has no skill at all.
    mixed: bool = False  # Whether a group holds all classes, or just one.
    unequal: float = 0.7  # The deviation of the logarithm of the groups' sizes.
    rare: bool = False  # Whether the last class has a single tile.


SCENARIOS = {
    "one class per group": Scenario(),
    "mixed groups": Scenario(mixed=True),
    "nearly independent tiles": Scenario(spread=0.2, mixed=True),
    "a tenth of the groups fail": Scenario(skill=3.5, spread=0.3, failing=0.1),
    "the same, in equal groups": Scenario(skill=3.5, spread=0.3, failing=0.1, unequal=0),
    "a rare class": Scenario(skill=1.5, rare=True),
}


def draw(
    random: np.random.Generator, scenario: Scenario, count: int
) -> tuple[Array, Array, list[Array]]:
    """Labels, groups, and the probabilities of three models: two alike, and a weaker one."""
    sizes = np.ceil(random.lognormal(2.5, scenario.unequal, count)).astype(int)
    kinds = np.arange(count) % (CLASSES - scenario.rare)
    if scenario.rare:
        sizes[-1], kinds[-1] = 1, CLASSES - 1
    groups = np.repeat(np.arange(count), sizes)
    labels = np.arange(len(groups)) % CLASSES if scenario.mixed else kinds[groups]
    shared, noise = random.normal(size=count), random.normal(size=(len(groups), CLASSES))
    models = []
    for strength in (1, 1, 0.8):
        raised = strength * scenario.skill + scenario.spread * (
            shared + random.normal(size=count)
        ) / np.sqrt(2)
        raised[random.random(count) < scenario.failing / strength**3] = 0
        scores = (noise + random.normal(size=noise.shape)) / np.sqrt(2)
        models.append(softmax(scores + raised[groups, None] * np.eye(CLASSES)[labels], axis=1))
    return labels, groups, models


def _estimates(labels: Array, probabilities: Array, groups: Array) -> dict[str, Estimate]:
    overall, by_class = estimate_all(labels, probabilities, groups, groups.max() + 1)
    return overall | {"recall": by_class["recall"][labels.max()]}


@cache
def truth(scenario: Scenario) -> list[dict[str, float]]:
    """Each model's metrics on a very large cohort. All classes are equally hard."""
    labels, groups, models = draw(np.random.default_rng(1), scenario._replace(rare=False), 30_000)
    found = [
        {name: each.value for name, each in _estimates(labels, model, groups).items()}
        for model in models
    ]
    return [each | {"recall": each["accuracy"]} for each in found]


def coverage(scenario: Scenario, count: int, runs: int) -> dict[str, float]:
    """The share of runs in which each interval holds the truth, and of false claims."""
    random, (first, _, weaker) = np.random.default_rng(0), truth(scenario)
    results = []
    for _ in range(runs):
        labels, groups, models = draw(random, scenario, count)
        ours, twin, other = (_estimates(labels, each, groups) for each in models)
        held = {}
        for name in METRICS:
            low, high = (auc_interval if name == "auc" else proportion_interval)(ours[name])
            held[name] = low <= first[name] <= high
        for name, each in compare(ours, other, with_p=False).items():
            held[f"{name} difference"] = each["low"] <= first[name] - weaker[name] <= each["high"]
        alike = compare({"accuracy": ours["accuracy"]}, twin)["accuracy"]
        results.append(held | {"false claims": alike["differs"]})
    return {
        name: float(np.mean([each[name] for each in results if name in each]))
        for name in results[0]
    }


def relative_widths(scenario: Scenario, count: int, runs: int) -> dict[str, float]:
    """Mean widths over those of a percentile bootstrap of groups, to first order.

    The bootstrap's lower limit of an accuracy is never above that of as many flawless groups.
    """
    random = np.random.default_rng(0)
    widths: dict[str, Array] = {}
    for _ in range(runs):
        labels, groups, models = draw(random, scenario, count)
        ours, _, other = (_estimates(labels, each, groups) for each in models)
        draws = random.multinomial(count, np.full(count, 1 / count), 1000)
        paired = compare(ours, other, with_p=False)["accuracy"]
        for name, each in (
            ours | {"difference": ours["accuracy"].minus(other["accuracy"])}
        ).items():
            with np.errstate(invalid="ignore"):
                errors = draws @ each.residuals / (draws @ each.shares) * each.shares.sum()
            low, high = np.nanquantile(each.value + errors, [TAIL, 1 - TAIL])
            if name == "difference":
                own = [paired["low"], paired["high"]]
            elif name == "auc":
                own = auc_interval(each)
            else:
                own, low = (
                    proportion_interval(each),
                    min(low, TAIL ** (1 / np.count_nonzero(each.shares))),
                )
            widths[name] = widths.get(name, 0) + np.array([own[1] - own[0], high - low])
    return {name: float(own / plain) for name, (own, plain) in widths.items()}


def table(runs: int) -> Iterator[str]:
    for count in GROUPS:
        found = [coverage(each, count, runs) for each in SCENARIOS.values()]
        least = [min(each[name] for each in found) for name in METRICS]
        least.append(
            min(value for each in found for name, value in each.items() if "difference" in name)
        )
        cells = [f"{each:.1%}" for each in (*least, max(each["false claims"] for each in found))]
        yield f"| {count} | {' | '.join(cells)} |"


@click.command()
@click.option("--runs", default=2000, show_default=True, help="Cohorts for each cell.")
def main(runs: int) -> None:
    """Each cell is the worst over all scenarios."""
    click.echo(
        "| Groups | Accuracy | Balanced accuracy | Recall | AUC | Differences | False claims |"
    )
    for line in table(runs):
        click.echo(line)
    for name, scenario in SCENARIOS.items():
        if not scenario.rare:
            widths = relative_widths(scenario, GROUPS[-1], runs // 20)
            click.echo(
                f"Widths, {name}: " + ", ".join(f"{key} {each:.2f}" for key, each in widths.items())
            )


if __name__ == "__main__":
    main()
