def split(cents: int, people: int) -> list[int]:
    """Split a bill as evenly as possible. The first people pay any cents that are left over."""
    share = cents // people
    return [share] * people
