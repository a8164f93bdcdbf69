import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from sessions_app.models import Session

from .settings import CHECKOUTS, REPOSITORY


def checkout_for(session: Session) -> Path:
    """Return the session's own checkout, and make it first if this worker has none.

    A new one needs only the repository's files, since Layover then restores the session's changes. From then on the
    model controls what it holds, so never run git or the project's code in it outside a sandbox.
    """
    checkout = CHECKOUTS / str(session.id)
    if not checkout.exists():
        CHECKOUTS.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=CHECKOUTS) as scratch:
            draft = Path(scratch, "checkout")
            shutil.copytree(REPOSITORY, draft)
            try:
                draft.rename(checkout)  # atomic, so a crash leaves no half-made checkout
            except OSError:
                if not checkout.exists():  # or another worker on this disk was quicker
                    raise
    return checkout
