"""Lets a model recognise the patients that it was fitted on, without holding their names."""

import hmac
from collections.abc import Iterable


def pseudonyms(names: Iterable[str], key: str) -> list[str]:
    """Keyed hashes. Someone who has the model can test a guessed name, but cannot read one."""
    return [hmac.digest(key.encode(), name.encode(), "sha256").hex()[:16] for name in names]
