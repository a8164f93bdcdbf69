"""What the projects' agents share: the scripted model, and a file in which the test reads what their code did."""

import json
import os
from pathlib import Path

from sessions_app.agents import Provider

SCRIPTED = {"model": "scripted", "provider": Provider(base_url=os.environ["MODEL_URL"])}


def record(name, **facts):
    """Add an entry to what `Deployment.starts(name)` returns."""
    with Path(os.environ["STARTS_FILE"]).open("a") as file:
        file.write(json.dumps({"tool": name, **facts}) + "\n")
