"""The CNN with one branch for each FFT and DWT channel (Masud et al., 2021)."""

from typing import Annotated, Any

from pydantic import Field

from histocaps.pipeline.settings import satisfies
from histocaps.train.recipe import Filters, NetworkRecipe, Shapes

MOMENTUM = 0.9  # At Keras' 0.99 the statistics lag, and validation accuracy swings widely.


class Cnn(NetworkRecipe):
    stores: Annotated[list[str], satisfies(lambda stores: stores == ["fft", "dwt"])] = Field(
        description="[fft, dwt]"
    )
    filters: Filters
    dropout: float = Field(ge=0, le=0.9)

    def build(self, shapes: Shapes, classes: int, trunk: None = None) -> Any:
        from keras import Input, Model, layers

        from histocaps.train.layers import Convolution

        def branch(maps: Any, name: str) -> Any:
            for block in (1, 2, 3):
                maps = Convolution(self.filters, name=f"{name}_{block}")(maps)
                # ReLU and max-pooling commute, and the pool leaves a quarter as many values.
                maps = layers.ReLU()(layers.MaxPooling2D(3, strides=2)(maps))
            maps = layers.BatchNormalization(momentum=MOMENTUM, name=f"{name}_norm")(maps)
            return layers.Flatten()(maps)

        inputs = list(map(Input, shapes))
        branches = [
            branch(tensor[..., channel : channel + 1], f"{store}{channel}")
            for store, tensor in zip(self.stores, inputs, strict=True)
            for channel in range(tensor.shape[-1])
        ]
        features = layers.Dropout(self.dropout)(layers.Concatenate()(branches))
        scores = layers.Dense(classes, dtype="float32", name="classes")(features)
        return Model(inputs, scores, name="cnn")
