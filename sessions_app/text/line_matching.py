"""Finding the lines that two texts share, with the patience algorithm and a bound on the work."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from difflib import Match, SequenceMatcher

MOST_STEPS = 1_500_000  # each looks at a line, or at a pair of lines

Pairs = list[tuple[int, int]]  # of equal lines, the index in the old text and that in the new


class LineMatcher(SequenceMatcher[bytes]):
    """Compares lines as `SequenceMatcher` does, but in bounded time.

    A stretch that would take more steps than are left counts as replaced. The diff is then longer, but still right.
    """

    def __init__(self, old: Sequence[bytes], new: Sequence[bytes]) -> None:
        super().__init__(None, (), ())  # given the lines, it would index them for its own algorithm
        self._old, self._new, self._steps_left = old, new, MOST_STEPS

    def get_matching_blocks(self) -> list[Match]:
        blocks: list[Match] = []
        for a, b in sorted(self._pairs()):
            if blocks and (last := blocks[-1]).a + last.size == a and last.b + last.size == b:
                blocks[-1] = Match(last.a, last.b, last.size + 1)
            else:
                blocks.append(Match(a, b, 1))
        return [*blocks, Match(len(self._old), len(self._new), 0)]

    def _pairs(self) -> Pairs:
        """Match the equal ends of each stretch, and split what lies between them at its anchors."""
        old, new, pairs = self._old, self._new, Pairs()
        stretches = [(0, len(old), 0, len(new))]
        while stretches:
            a, a_end, b, b_end = stretches.pop()
            while a < a_end and b < b_end and old[a] == new[b]:
                pairs.append((a, b))
                a, b = a + 1, b + 1
            while a < a_end and b < b_end and old[a_end - 1] == new[b_end - 1]:
                a_end, b_end = a_end - 1, b_end - 1
                pairs.append((a_end, b_end))
            if anchors := [(a + i, b + j) for i, j in self._anchors(old[a:a_end], new[b:b_end])]:
                pairs += anchors
                for i, j in [*anchors, (a_end, b_end)]:
                    if a < i and b < j:
                        stretches.append((a, i, b, j))
                    a, b = i + 1, j + 1
        return pairs

    def _anchors(self, old: Sequence[bytes], new: Sequence[bytes]) -> Pairs:
        """Pair the lines that each side has once or, if there are none, those of the longest common run."""
        if not (old and new and self._spend(4 * (len(old) + len(new)))):
            return []
        in_old, in_new = Counter(old), Counter(new)
        places = {line: j for j, line in enumerate(new) if in_new[line] == 1 and in_old[line] == 1}
        if places:
            return _longest_rising([(i, places[line]) for i, line in enumerate(old) if line in places])
        comparisons = sum(count * in_new[line] for line, count in in_old.items())
        if not (comparisons and self._spend(comparisons)):
            return []
        run = SequenceMatcher(None, old, new, autojunk=False).find_longest_match()
        return [(run.a + offset, run.b + offset) for offset in range(run.size)]

    def _spend(self, steps: int) -> bool:
        if is_affordable := steps <= self._steps_left:
            self._steps_left -= steps
        return is_affordable


def _longest_rising(pairs: Pairs) -> Pairs:
    """Return the longest subsequence whose second indexes rise, by patience sorting."""
    tops: list[int] = []  # of each pile, its lowest second index
    piles: list[int] = []  # of each pair
    for _, j in pairs:
        piles.append(pile := bisect_left(tops, j))
        tops[pile : pile + 1] = [j]
    found = Pairs()
    for pair, pile in zip(reversed(pairs), reversed(piles), strict=True):
        if pile == len(tops) - len(found) - 1:
            found.append(pair)
    return found[::-1]
