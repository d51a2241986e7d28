"""Results by patient or slide. A patient's tiles are pooled without looking at their labels."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from histocaps.pipeline.labels.words import same_identifier
from histocaps.train.evaluation.columns import verdict, verdict_columns
from histocaps.train.evaluation.predictions import Predictions


class Patients(NamedTuple):
    table: list[list[Any]]  # The rows of patients.csv.
    pooled: Predictions | None  # Of the patients who have one label, if most do.
    mixed: int  # How many have tiles of several classes.


def patient_columns(classes: list[str]) -> list[str]:
    return ["patient", "label", "tiles", "tile_accuracy", *verdict_columns(classes)]


def by_patient(found: Predictions, patients: Mapping[str, str]) -> Patients:
    """`patients` names the patient of a tile. Each repeat of a cross-validation is pooled alone."""
    members = defaultdict(list)
    for row, tile in enumerate(found.tiles):
        if tile in patients:
            members[same_identifier(patients[tile])].append(row)
    table, cases = [], []
    for rows in members.values():
        own = found.where(np.array(rows))
        label, accuracy = (
            own.labels[0],
            float(np.mean(own.probabilities.argmax(axis=1) == own.labels)),
        )
        line = [patients[own.tiles[0]], "", len(set(own.tiles)), accuracy]
        if (own.labels == label).all():
            line[1] = found.classes[label]
            line += verdict(own.probabilities.mean(axis=0), found.classes)
            for repeat in np.unique(own.subsets):
                mean = own.probabilities[own.subsets == repeat].mean(axis=0)
                cases.append((line[0], label, mean, own.groups[0], repeat))
        table.append(line + [""] * (len(patient_columns(found.classes)) - len(line)))
    mixed = sum(not line[1] for line in table)
    # Where most patients are mixed, the few who are not would be a misleading sample.
    if not cases or mixed > len(table) / 2:
        return Patients(table, None, mixed)
    return Patients(
        table, Predictions(found.classes, *map(np.array, zip(*cases, strict=True))), mixed
    )
