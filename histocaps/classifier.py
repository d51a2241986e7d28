"""The Python API. Importing it loads no library that would change the caller's settings."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

TileInput = str | os.PathLike[str] | Image.Image | NDArray[np.uint8]


@dataclass(frozen=True)
class Prediction:
    """What a model says of one tile.

    Attributes:
        tile: The file's name, or the position of an array or image among the inputs.
        predicted: The likeliest class.
        confidence: Its calibrated probability.
        unfamiliar: Whether the tile's colour and texture are unlike the training data. Do not trust
            such a prediction, whatever its confidence.
        probabilities: Each class's calibrated probability.
        slide: For a tile that was cut from a slide, the slide's name. Otherwise None.
        x, y, width, height: That tile's place on the slide, in level-0 pixels. Otherwise None.
    """

    tile: str
    predicted: str
    confidence: float
    unfamiliar: bool
    probabilities: dict[str, float]
    slide: str | None = None
    x: int | None = None
    y: int | None = None
    width: int | None = None
    height: int | None = None


class Classifier:
    """A saved model, ready for new tiles.

    Args:
        folder: A model folder, such as `data/models/capsnet`.
        any_size: Accept tiles of any size and shape, and slides that are too coarse for the model.
        skip: Leave out the tiles and slides that cannot be used, and record why in `skipped`.
        bits: How many bits 16-bit images really use. By default, as many as the training tiles did.
        tile_um: A tile's width on a slide in microns, if the model does not know it.
        slide_mpp: The true microns per pixel of slides that state none; or if all do, of them all.
            With this or `tile_um`, plain images are cut into tiles too.

    Attributes:
        classes: The names of the model's classes, in alphabetical order.
        height, width: The working size in pixels, to which every tile is resampled.

    Raises:
        InputError: If the folder holds no whole model, or one from a newer histocaps.

    Example:
        >>> from histocaps import Classifier
        >>> Classifier("data/models/capsnet").classes
        ['airy', 'crowded', 'fibrous']
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        any_size: bool = False,
        skip: bool = False,
        bits: int | None = None,
        tile_um: float | None = None,
        slide_mpp: float | None = None,
    ) -> None:
        from histocaps.predictor import Predictor

        self._predictor = Predictor(
            Path(folder),
            any_size=any_size,
            skip=skip,
            bits=bits,
            tile_um=tile_um,
            slide_mpp=slide_mpp,
        )
        self.classes: list[str] = self._predictor.classes
        self.height: int = self._predictor.height
        self.width: int = self._predictor.width

    @property
    def skipped(self) -> dict[str, str]:
        """Why each tile or slide was left out of the last call, by its name."""
        return self._predictor.skipped

    def predict(
        self, inputs: TileInput | Iterable[TileInput], *, maps: str | os.PathLike[str] | None = None
    ) -> list[Prediction]:
        """Classify tiles, or the tissue of whole slides.

        Args:
            inputs: An image file, a folder, a zip, a Pillow image or a uint8 (y, x, 3) RGB array;
                or any iterable of them, which may be an (n, y, x, 3) array. Or else a slide's file,
                a folder of slides, or a list of them.
            maps: A folder for each slide's picture, its GeoJSON regions and its area by class.

        Returns:
            One prediction per tile, in the order given. A folder's tiles come in order of name.

        Raises:
            InputError: If tiles cannot be used, naming them all; or if this histocaps does not
                compute what the code that fitted the model did.

        Example:
            >>> from PIL import Image
            >>> from histocaps import Classifier
            >>> classifier = Classifier("data/models/capsnet")
            >>> glass = Image.new("RGB", (classifier.width, classifier.height), "white")
            >>> [prediction] = classifier.predict(glass)
            >>> prediction.unfamiliar
            True
            >>> round(sum(prediction.probabilities.values()), 6)
            1.0
        """
        from histocaps.runs import Run

        run = Run(self._predictor, inputs, maps=Path(maps) if maps else None)
        found = list(run.predictions())
        run.refuse_bad_slides()
        return found

    def embed(self, inputs: TileInput | Iterable[TileInput]) -> NDArray[np.float32]:
        """Give the features by which the model tells its classes apart.

        Args:
            inputs: As for `predict`.

        Returns:
            A (tile, feature) array, with its rows in the order of `predict`'s results.

        Raises:
            InputError: As `predict` does.

        Example:
            >>> import numpy as np
            >>> from histocaps import Classifier
            >>> classifier = Classifier("data/models/capsnet")
            >>> tiles = np.full((2, classifier.height, classifier.width, 3), 200, np.uint8)
            >>> classifier.embed(tiles).shape  # 16 numbers for each of three class capsules.
            (2, 48)
        """
        from histocaps.runs import Run

        run = Run(self._predictor, inputs)
        found = [features for _, features in run.embeddings()]
        run.refuse_bad_slides()
        return np.concatenate(found or [np.empty((0, 0), np.float32)])
