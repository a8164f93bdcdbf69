"""Searching for the smallest change (a "mend") that makes a provider accept a request that it has refused.

A refused request costs nothing, so mends are tried one at a time, smallest first. If a mend leads to a different
refusal, the search continues on top of it, since a request may have two faults. A mend that was only a guess is kept
only if the request is refused again without it, since the fault may have been transient.
"""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, repeat

from . import mends
from .endpoint import Endpoint
from .errors import BadRequest, ProviderError
from .files import all_files
from .history import Delta, Request, Response, digest
from .mends import Mend, mended
from .refusal import Refusal

TRIES = 20  # and one more for each tool, and two for each file

Ask = Callable[[Request], Generator[Delta, None, Response]]
FoundMends = list[tuple[Mend, ProviderError]]  # each mend, with the refusal that it answers


@dataclass
class Attempt:
    """A refused request, and the mends that are still to be tried on it."""

    found: FoundMends
    refusal: Refusal
    is_likely: bool  # the provider's error messages pointed to each of its mends
    untried: Iterator[tuple[Mend, bool]]


def ask_or_mend(
    ask: Ask, endpoint: Endpoint, request: Request, kept: frozenset[str]
) -> Generator[Delta, None, tuple[Response, FoundMends]]:
    """Send the request with the `kept` mends, and search for more if it is refused.

    Returns the response and the new mends. Raises the refusal if no mend helps.
    """

    def with_mends(found: FoundMends) -> Request:
        return mended(request, kept.union(*(mend.names for mend, _ in found)))

    def attempt(found: FoundMends, error: BadRequest, is_likely: bool) -> Attempt:
        refusal = Refusal(error, endpoint, sent := with_mends(found))
        others = chain(refusal.other_mends(), _combined_mend(endpoint, sent) if is_likely else ())
        untried = chain(zip(refusal.likely_mends(), repeat(True)), zip(others, repeat(False)))
        return Attempt(found, refusal, is_likely, untried)

    try:
        return (yield from ask(with_mends([]))), []
    except BadRequest as error:
        path, cause = [attempt([], error, True)], error
    tried = {digest(endpoint.fields(with_mends([])))}
    most_tries = TRIES + len(request.tools) + 2 * len(all_files(request.history))
    while path and len(tried) <= most_tries:
        mend, is_likely = next((last := path[-1]).untried, (None, False))
        if not mend:
            path.pop()
            continue
        changed = with_mends(found := [*last.found, (mend, last.refusal.error)])
        if (body := digest(endpoint.fields(changed))) in tried:
            continue
        tried.add(body)
        is_likely = is_likely and last.is_likely
        try:
            response = yield from ask(changed)
        except BadRequest as error:
            following = attempt(found, error, is_likely)
        else:
            if not is_likely:
                certain = next(each.found for each in reversed(path) if each.is_likely)
                with suppress(BadRequest):
                    return (yield from ask(with_mends(certain))), certain
            return response, found
        if following.refusal.identity in (earlier := [each.refusal.identity for each in path]):
            del path[earlier.index(following.refusal.identity) + 1 :]  # the mends since then did not cure it
        else:
            path.append(following)
        cause = path[-1].refusal.error if path[-1].is_likely else cause
    raise cause


def _combined_mend(endpoint: Endpoint, request: Request) -> Iterator[Mend]:
    """Yield one mend that combines the usual ones, as a last resort.

    It covers a request with several kinds of fault that the provider refuses in the same words.
    """
    files = all_files(request.history)
    usual = [mends.TAKE_TURNS, mends.NO_FORMAT, mends.RETELL_STEPS, *([mends.leave_out_files(files)] if files else [])]
    if needed := [mend for mend in usual if endpoint.fields(mended(request, mend.names)) != endpoint.fields(request)]:
        yield Mend(frozenset().union(*(mend.names for mend in needed)), ". ".join(mend.effect for mend in needed))
