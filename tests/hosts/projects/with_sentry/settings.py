from pathlib import Path

import sentry_sdk

from sessions_app.site.settings import *  # noqa: F403


class ToFile(sentry_sdk.Transport):
    def capture_envelope(self, envelope):
        with Path("sentry").open("ab") as file:
            envelope.serialize_into(file)


sentry_sdk.init("http://key@127.0.0.1:1/1", transport=ToFile, traces_sample_rate=1)
