# Each stage lists the code and parameters that can change its result. The source is not a
# dependency: `scan` looks at it on every run, and the later stages depend on its checksums.
stages:
  scan:
    desc: List, checksum and label the source, and check every parameter.
    cmd: python -m pipeline scan
    always_changed: true
    params: [data]
    outs:
      - data/files.csv
      - data/labels.csv
      - data/origin.json
      - data/pretrained
      - data/raw_sizes.json
      - data/working_size.json

  raw:
    desc: Decode every tile, and fix the row order of all stores.
    cmd: python -m pipeline raw
    deps:
      - data/files.csv
      - data/raw_sizes.json
      - data/working_size.json
      - pipeline/build.py
      - pipeline/inputs/images.py
      - pipeline/stages/raw.py
      - pipeline/stores.py
      - pipeline/transforms/arrays.py
      - pipeline/transforms/resize.py
    params: [data.on_error]
    outs: [data/stores/raw.zarr, data/tiles.csv, data/skipped.csv]

  enhance:
    desc: Colour balance and fusion.
    cmd: python -m pipeline enhance
    deps:
      - data/tiles.csv
      - data/working_size.json
      - pipeline/build.py
      - pipeline/inputs/images.py
      - pipeline/stages/enhance.py
      - pipeline/stores.py
      - pipeline/transforms/arrays.py
      - pipeline/transforms/colour.py
      - pipeline/transforms/elementary.py
      - pipeline/transforms/enhance
      - pipeline/transforms/filters.py
      - pipeline/transforms/jit.py
      - pipeline/transforms/resize.py
    params: [enhance]
    outs: [data/stores/enhanced.zarr]

  features:
    desc: Sharpening, then Fourier and wavelet features.
    cmd: python -m pipeline features
    deps:
      - data/tiles.csv
      - data/working_size.json
      - pipeline/build.py
      - pipeline/inputs/images.py
      - pipeline/stages/features.py
      - pipeline/stores.py
      - pipeline/transforms/arrays.py
      - pipeline/transforms/colour.py
      - pipeline/transforms/elementary.py
      - pipeline/transforms/features
      - pipeline/transforms/filters.py
      - pipeline/transforms/jit.py
      - pipeline/transforms/resize.py
    params: [features]
    outs: [data/stores/fft.zarr, data/stores/dwt.zarr]

  group:
    desc: Find tiles that show the same field of view.
    cmd: python -m pipeline group
    deps: [data/stores/raw.zarr/image, data/tiles.csv, pipeline/copies, pipeline/stages/group.py]
    outs: [data/copies.csv, data/signatures.npy]

  split:
    desc: Assign whole groups to train, val and test.
    cmd: python -m pipeline split
    deps:
      - data/copies.csv
      - data/labels.csv
      - data/origin.json
      - data/tiles.csv
      - pipeline/inputs/labels.py
      - pipeline/splitting.py
      - pipeline/stages/split.py
    params: [split]
    outs: [data/split.csv, data/split.json, data/patients.csv]

  # Of a model's first store only `image` is listed, so that an array added to the raw store for
  # a backbone refits no other model. Its last store is listed whole.
  train:
    foreach: ${models}
    do:
      cmd: python -m train fit ${key}
      deps:
        - data/pretrained/${key}.json
        - data/signatures.npy
        - data/split.csv
        - data/split.json
        - data/stores/${item.stores[0]}.zarr/image
        - data/stores/${item.stores[-1]}.zarr
        - train/augment.py
        - train/calibration.py
        - train/dataset.py
        - train/engine
        - train/familiarity.py
        - train/models/${item.architecture}.py
        - train/network.py
        - train/pretrained.py
        - train/saved.py
        - train/scoring/confusion.py
        - train/stages/fit.py
      params: ["models.${key}", "${item.uses}"]
      outs: ["data/models/${key}"]

  evaluate:
    foreach: ${models}
    do:
      cmd: python -m train evaluate ${key}
      deps:
        - data/models/${key}
        - data/patients.csv
        - data/split.csv
        - data/split.json
        - data/stores/${item.stores[0]}.zarr/image
        - data/stores/${item.stores[-1]}.zarr
        - pipeline/transforms/shifts.py
        - train/calibration.py
        - train/classifier.py
        - train/dataset.py
        - train/models/${item.architecture}.py
        - train/network.py
        - train/pretrained.py
        - train/results.py
        - train/robustness.py
        - train/saved.py
        - train/scoring
        - train/stages/evaluate.py
      params: [evaluate]
      # Whatever names a tile or a patient is cached, so it never enters git.
      outs:
        - data/reports/${key}/details.json
        - data/reports/${key}/patients.csv
        - data/reports/${key}/predictions.csv
      metrics:
        - data/reports/${key}/metrics.json: {cache: false}
      plots:
        - data/reports/${key}/curves.csv:
            {cache: false, template: train/plots/curves.json, x: epoch, y: value}
        - data/reports/${key}/confusion.csv:
            {cache: false, template: train/plots/confusion.json, x: predicted, y: label}
        - data/reports/${key}/roc.csv:
            cache: false
            template: train/plots/roc.json
            x: false_positive_rate
            y: true_positive_rate

  # The model folder stands for its recipe, loss, stores and split: it changes when they do.
  cv:
    foreach: ${cv.models}
    do:
      cmd: python -m train cv ${item}
      deps:
        - data/models/${item}
        - pipeline/splitting.py
        - train/stages/cv.py
      params: [cv.folds, split.seed, split.val]
      metrics:
        - data/reports/${item}/cv.json: {cache: false}

  report:
    desc: One offline page on the models and the data.
    cmd: python -m train report
    deps:
      - data/copies.csv
      - data/reports
      - data/skipped.csv
      - data/split.csv
      - data/split.json
      - data/stores
      - pipeline/previews.py
      - train/report
      - train/stages/report.py
    params: [models, cv.models]
    outs: [data/report/index.html]
