"""Find tiles that show the same field of view, from their pixels alone.

`signatures` reduces each tile to one row, and `find_copies` groups the rows. It looks for two
kinds of match, each of which describes patches of a tile and turns a pair of them into a warp:

- `centred`: copies turned, flipped, cropped and stretched about the centre, using `views`;
- `shifted`: a field photographed twice, with the slide moved in between.

For both, `shortlist` proposes patches that look alike, `align` checks the warp against the
pixels, and `grouping` joins the tiles that pass. Tiles that merely overlap are found in another
way, by `anchors` and `overlap`.
"""

from histocaps.pipeline.copies.grouping import find_copies
from histocaps.pipeline.copies.signature import signatures

__all__ = ["find_copies", "signatures"]
