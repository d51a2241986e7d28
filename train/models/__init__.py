"""One file per architecture. Each defines one `Recipe`, and the file's name is the architecture's.

The scan imports every file here, so one imports Keras inside its methods.
"""
