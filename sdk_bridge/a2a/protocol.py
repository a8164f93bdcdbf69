"""A2A as a `RemoteProtocol`. The A2A SDK is optional and slow to import, so it is imported lazily."""

from importlib.util import find_spec

from sdk_bridge.remote import OutboundPost
from sdk_bridge.remote_interface import RemoteClient, RemoteProtocol
from sdk_bridge.reports import Report, Subscriber

from .versions import Version

NAME = "a2a"


class A2A(RemoteProtocol):
    name = NAME
    can_probe = True
    dialects: tuple[str, ...] = tuple(version.dialect for version in Version)

    def missing_extra(self) -> str:
        return "" if find_spec("a2a") else "layover[a2a]"

    def client(self, url: str, *, token: str, basic_auth: tuple[str, str] | None) -> RemoteClient:
        from .client import A2AClient

        return A2AClient(url, token=token, basic_auth=basic_auth)

    def version_name(self, version: int) -> str:
        return f"A2A {Version(version).text}"

    def report_post(self, to: Subscriber, report: Report) -> OutboundPost:
        from .tasks import push_of

        return push_of(to, report)
