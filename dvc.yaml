# `scan` runs every time. It checksums the source, and writes a stamp for each other stage from the
# settings and the code that the stage uses, so neither the source nor any code is listed here.
stages:
  scan:
    desc: List, checksum and label the source, check every parameter, and stamp the stages.
    cmd: python -m histocaps pipeline scan
    always_changed: true
    params: [data]
    outs:  # These persist, so that a failed scan loses nothing, and a pulled one can stand in.
      - data/files.csv: {persist: true}
      - data/labels.csv: {persist: true}
      - data/origin.json: {persist: true}
      - data/pixels.json: {persist: true}
      - data/reading.json: {persist: true}
      - data/scale.json: {persist: true}
      - data/slides: {persist: true}
      - data/stamps: {persist: true}

  raw:
    desc: Decode every tile, and fix the row order of all stores.
    cmd: python -m histocaps pipeline raw
    deps: [data/stamps/raw.json, data/files.csv, data/pixels.json]
    params: [data.on_error]
    outs: [data/stores/raw.zarr, data/checks/raw.npz, data/tiles.csv, data/skipped.csv]

  enhance:
    desc: Colour balance and fusion.
    cmd: python -m histocaps pipeline enhance
    deps: [data/stamps/enhance.json, data/tiles.csv, data/pixels.json]
    params: [enhance]
    outs: [data/stores/enhanced.zarr, data/checks/enhance.npz]

  features:
    desc: Sharpening, then Fourier and wavelet features.
    cmd: python -m histocaps pipeline features
    deps: [data/stamps/features.json, data/tiles.csv, data/pixels.json]
    params: [features]
    outs: [data/stores/fft.zarr, data/stores/dwt.zarr, data/checks/features.npz]

  # This and `embed_shifts` do nothing unless a model uses the embedding store.
  embed:
    desc: A frozen encoder's features of every tile, and of restained copies of some.
    cmd: python -m histocaps pipeline embed
    deps: [data/stamps/embed.json, data/tiles.csv, data/pixels.json]
    outs: [data/stores/embedding.zarr, data/restained, data/checks/embed.npz]

  embed_shifts:
    desc: The same for a sample of all tiles under each stain shift, which serves any split.
    cmd: python -m histocaps pipeline embed_shifts
    deps: [data/stamps/embed_shifts.json, data/tiles.csv, data/pixels.json]
    outs: [data/shifted/embed]

  group:
    desc: Find tiles that show the same field of view, or overlap.
    cmd: python -m histocaps pipeline group
    deps: [data/stamps/group.json, data/stores/raw.zarr/image, data/tiles.csv, data/pixels.json]
    outs: [data/copies.csv, data/signatures.npy]

  split:
    desc: Assign whole groups to train, val and test.
    cmd: python -m histocaps pipeline split
    deps: [data/stamps/split.json, data/copies.csv, data/labels.csv, data/origin.json, data/tiles.csv]
    params: [split]
    outs: [data/split.csv, data/split.json, data/patients.csv]

  shifts:
    foreach: [raw, enhance, features]
    do:
      desc: The same stores for a sample of the test tiles, under each stain shift.
      cmd: python -m histocaps pipeline shifts ${item}
      deps: ["data/stamps/shifts@${item}.json", data/split.csv, data/tiles.csv, data/pixels.json]
      outs: ["data/shifted/${item}"]

  inputs:
    desc: Fingerprint what each model reads, so that it is refitted only when that changes.
    cmd: python -m histocaps train inputs
    deps:
      - data/stamps/inputs.json
      - data/checks
      - data/restained
      - data/shifted
      - data/split.csv
      - data/split.json
      - data/stores
    outs: [data/inputs]

  # It does nothing for a model that is not cross-validated.
  cv:
    foreach: ${models}
    do:
      cmd: python -m histocaps train cv ${key}
      deps: ["data/stamps/cv@${key}.json", "data/inputs/${key}.json"]
      outs: ["data/reports/${key}/cv_predictions.csv", "data/temperatures/${key}.json"]
      metrics:
        - data/reports/${key}/cv.json: {cache: false}

  train:
    foreach: ${models}
    do:
      cmd: python -m histocaps train fit ${key}
      deps:
        - data/stamps/train@${key}.json
        - data/inputs/${key}.json
        - data/pixels.json
        - data/scale.json
        - data/signatures.npy
        - data/split.json
        - data/temperatures/${key}.json
      params: ["models.${key}", "${item.uses}"]
      outs: ["data/models/${key}"]

  evaluate:
    foreach: ${models}
    do:
      cmd: python -m histocaps train evaluate ${key}
      deps:
        - data/stamps/evaluate@${key}.json
        - data/inputs/${key}.shifted.json
        - data/models/${key}
        - data/patients.csv
        - data/reports/${key}/cv_predictions.csv
        - data/split.json
      # Whatever names a tile or a patient is cached, so it never enters git.
      outs:
        - data/reports/${key}/details.json
        - data/reports/${key}/features.npz
        - data/reports/${key}/patients.csv
        - data/reports/${key}/predictions.csv
      metrics:
        - data/reports/${key}/metrics.json: {cache: false}
      plots:
        - data/reports/${key}/curves.csv:
            {cache: false, template: .dvc/plots/curves.json, x: epoch, y: value}
        - data/reports/${key}/confusion.csv:
            {cache: false, template: .dvc/plots/confusion.json, x: predicted, y: label}
        - data/reports/${key}/roc.csv:
            cache: false
            template: .dvc/plots/roc.json
            x: false_positive_rate
            y: true_positive_rate

  report:
    desc: One offline page on the models and the data, with its figures, tables and methods as files.
    cmd: python -m histocaps train report
    deps:
      - data/stamps/report.json
      - data/copies.csv
      - data/reading.json
      - data/reports
      - data/scale.json
      - data/signatures.npy
      - data/skipped.csv
      - data/slides
      - data/split.csv
      - data/split.json
      - data/stores
    outs: [data/report]
