"""Merging streamed deltas into one object, by the same rules for known and unknown fields."""

from typing import Any

from sdk_bridge.providers.history import Json

# Fields that are streamed a few characters at a time. Any other string that is repeated whole, such as a role or a
# name, is kept once.
PROSE = {"arguments", "reasoning", "reasoning_content", "refusal", "summary", "text", "thinking"}


class Pieces(list[str]):
    """A string that is still arriving. It is joined once, at the end."""


def merge(whole: Json, delta: Json) -> None:
    """Merge a delta into `whole`, in place.

    Strings are appended, objects are merged, lists are extended or merged by `index`, and other values are replaced.
    """
    for name, value in delta.items():
        match value:
            case None | []:
                pass
            case str():
                pieces = _part(whole, name, Pieces)
                if name in PROSE or (value and pieces != [value]):
                    pieces.append(value)
            case dict():
                merge(_part(whole, name, dict), value)
            case list():
                _merge_list(_part(whole, name, list), value)
            case _:
                whole[name] = value


def joined(value: Any) -> Any:
    match value:
        case Pieces():
            return "".join(value)
        case dict():
            return {name: joined(each) for name, each in value.items()}
        case list():
            return [joined(each) for each in value]
    return value


def _part(whole: Json, name: str, kind: type) -> Any:
    if type(whole.get(name)) is not kind:
        whole[name] = kind()
    return whole[name]


def _merge_list(whole: list[Any], members: list[Any]) -> None:
    for member in members:
        if not (isinstance(member, dict) and "index" in member):
            whole.append(member)
            continue
        if not (whole and isinstance(whole[-1], dict) and _continues(member, whole[-1])):
            whole.append({})
        merge(whole[-1], member)


def _continues(member: Json, last: Json) -> bool:
    names = [name for name in ("index", "type", "id") if member.get(name) is not None and name in last]
    return "index" in names and all(joined(last[name]) == member[name] for name in names)
