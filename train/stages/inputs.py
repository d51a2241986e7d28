"""Note a fingerprint of exactly what each model reads, for its stages to depend on.

`dvc.yaml` cannot list a varying number of stores, and a store may hold other models' arrays.
"""

from histocaps.pipeline import paths
from histocaps.pipeline.files import checksum, fingerprint, write_json
from histocaps.pipeline.stores.check import read_check
from histocaps.train.dataset import Dataset, shifted_stores


def run(tensors: dict[str, list[str]], shifts: bool) -> None:
    paths.INPUTS.mkdir(exist_ok=True)
    for model, names in tensors.items():
        check = {
            name: checksum(each.tobytes()) for name, each in read_check(["raw", *names]).items()
        }
        write_json(paths.INPUTS / f"{model}.json", fingerprint(Dataset(names).fingerprint, check))
        shifted = [each.attributes for each in shifted_stores(names)] if shifts else []
        write_json(paths.INPUTS / f"{model}.shifted.json", fingerprint(shifted))
