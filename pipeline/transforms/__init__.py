"""Pure image transforms: array in, array out.

This file imports nothing, so that a stage depends only on the transforms that it uses.
"""
