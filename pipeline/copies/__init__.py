"""Find tiles that show the same field of view, from their pixels alone.

`signatures` reduces each tile to one row, and `find_copies` groups the rows. In between:

- `views` lists the central discs and ellipses that two copies can have in common;
- `shortlist` proposes pairs of views that look alike, whatever their angle;
- `pose` finds the turn and flip that lay one view of a pair over the other;
- `align` refines that warp and measures how much fine detail then agrees.
"""

from pipeline.copies.grouping import find_copies
from pipeline.copies.signature import signatures

__all__ = ["find_copies", "signatures"]
