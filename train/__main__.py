"""`python -m train STAGE`: the commands of the training stages in `dvc.yaml`."""

from importlib import import_module

import click

from pipeline.console import Commands


@click.group(cls=Commands)
def main() -> None:
    """Fit and score the models in params.yaml, from the stores and the split."""


def run_stage(stage: str, *arguments: str) -> None:
    from pipeline.params import load_params

    params = load_params()
    import_module(f"train.stages.{stage}").run(*arguments, params)


@main.command()
@click.argument("model")
def fit(model: str) -> None:
    """Train MODEL, or resume it from its last epoch."""
    run_stage("fit", model)


@main.command()
@click.argument("model")
def evaluate(model: str) -> None:
    """Write MODEL's predictions, metrics and plot data."""
    run_stage("evaluate", model)


@main.command()
@click.argument("model")
def cv(model: str) -> None:
    """Cross-validate MODEL by group over the train and val rows."""
    run_stage("cv", model)


@main.command()
def report() -> None:
    """Write the HTML report."""
    run_stage("report")


if __name__ == "__main__":
    main()
