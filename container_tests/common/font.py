"""The shapes of the digits that we draw."""

from typing import List

_FONT = """
.###. ..#.. .###. ####. ...#. ##### ..##. ##### .###. .###.
#...# .##.. #...# ....# ..##. #.... .#... ....# #...# #...#
#...# ..#.. ....# ....# .#.#. ####. #.... ...#. #...# #...#
#...# ..#.. ...#. .###. #..#. ....# ####. ..#.. .###. .####
#...# ..#.. ..#.. ....# ##### ....# #...# .#... #...# ....#
#...# ..#.. .#... ....# ...#. #...# #...# .#... #...# ...#.
.###. .###. ##### ####. ...#. .###. .###. .#... .###. .##..
"""
_SCALE = 3


def glyphs() -> List[List[List[bool]]]:
    """For each digit, its rows of dots: 21 by 15."""
    rows = [line.split() for line in _FONT.strip().splitlines() for _ in range(_SCALE)]
    return [[[dot == "#" for dot in row[digit] for _ in range(_SCALE)] for row in rows] for digit in range(10)]
