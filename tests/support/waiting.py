import time


def eventually(look, seconds=60, what="", pause=0.03):
    """Wait until `look` returns something true, and return that."""
    give_up = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < give_up, f"Waited {seconds} s in vain for {what or look}."
        time.sleep(pause)
    return found
