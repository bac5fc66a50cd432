"""The one way to fit a prompt to a number of tokens: keep as many leading items as there is room for."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, takewhile

Count = Callable[[str], int]  # the tokens in a text
FULL = 0.9  # the share of a budget at which no more is tried, since a count may be a call to a server


def fitting(sizes: Sequence[int], render: Callable[[int], str], count: Count, budget: int) -> tuple[int, int]:
    """Return how many leading items, of these sizes in characters, fit the budget, and their tokens.

    `render(n)` gives the text that holds the first n. A record's chunks depend on exactly where this
    stops, and cached replies on the chunks.
    """
    ends = list(takewhile(lambda end: end <= 16 * budget, accumulate(sizes))) or list(sizes[:1])
    fits, tokens, fails, rate = 0, 0, len(ends) + 1, 3.0
    while fails - fits > 1 and tokens < FULL * budget:
        size = min(max(bisect_right(ends, 0.97 * budget * rate), fits + 1), fails - 1)
        used = count(render(size))
        rate = ends[size - 1] / max(used, 1)
        if used <= budget:
            fits, tokens = size, used
        else:
            fails = size
    return fits, tokens


def lines_that_fit(lines: Sequence[str], render: Callable[[int], str], count: Count, budget: int) -> int:
    """Return how many leading lines fit the budget, where usually all do."""
    whole = render(len(lines))
    if len(whole.encode()) <= budget or count(whole) <= budget:  # a token is at least a byte
        return len(lines)
    return fitting([len(line) + 1 for line in lines], render, count, budget)[0]


def shortened(text: str, count: Count, budget: int) -> str:
    """Return the leading words of the text that fit the budget, on one line."""
    words = text.split()
    return " ".join(words[: lines_that_fit(words, lambda size: " ".join(words[:size]), count, budget)])


def with_lists_cut(
    lists: Mapping[str, Sequence[str]],
    render: Callable[[dict[str, Sequence[str]]], str],
    count: Count,
    budget: int,
) -> str:
    """Render the lists, cut from their ends to fit. The longest is cut first, so that none is starved.

    The text passes the budget only if it does so with every list empty.
    """
    ranked = sorted(
        (end, name, line)
        for name, lines in lists.items()
        for end, line in zip(accumulate(len(line) + 1 for line in lines), lines, strict=True)
    )

    def text(size: int) -> str:
        return render({name: [line for _, owner, line in ranked[:size] if owner == name] for name in lists})

    return text(lines_that_fit([line for _, _, line in ranked], text, count, budget))
