"""eve as a `RemoteProtocol`."""

from urllib.parse import urlsplit

from sdk_bridge.http import Reply
from sdk_bridge.remote import AfterSending, OutboundPost, Outcome, ReplyTo
from sdk_bridge.remote_interface import RemoteClient, RemoteProtocol

from .callback import RESERVED_STATUSES, UNSUPPORTED_KIND, Dialect, Notice, Termination
from .client import EveClient
from .requests import NAME, UNVERSIONED

FORWARDS_APPROVALS_FROM = 3
NOT_PENDING_TRIES = 5  # eve answers 404 until it has begun to wait


class Eve(RemoteProtocol):
    name = NAME
    dialects: tuple[str, ...] = tuple(dialect.value for dialect in Dialect)
    reserved_statuses: tuple[str, ...] = RESERVED_STATUSES

    def client(self, url: str, *, token: str, basic_auth: tuple[str, str] | None) -> RemoteClient:
        return EveClient(url, token=token, basic_auth=basic_auth)

    def version_name(self, version: int) -> str:
        return f"{version} (unversioned)" if version == UNVERSIONED else str(version)

    def forwards_approvals(self, version: int) -> bool:
        return version >= FORWARDS_APPROVALS_FROM

    def result_post(self, to: ReplyTo, dialect: str, session_id: str, outcome: Outcome) -> OutboundPost:
        termination = Termination(to.call_id, to.subagent_name, session_id, Dialect(dialect), outcome)
        return OutboundPost(to.url, termination.wire())

    def progress_post(self, to: ReplyTo, status: str, message: str) -> OutboundPost:
        notice = Notice(to.call_id, to.subagent_name, "", Dialect.ENVELOPE, status, "", {"message": message})
        url = urlsplit(to.url)
        return OutboundPost(url._replace(path=f"{url.path}/events").geturl(), notice.wire())

    def after_sending(self, reply: Reply, attempts: int) -> AfterSending:
        if not reply.ok and reply.error == UNSUPPORTED_KIND:
            return AfterSending.TRY_NEXT_DIALECT
        if reply.status == 404 and attempts < NOT_PENDING_TRIES:
            return AfterSending.TRY_AGAIN
        return super().after_sending(reply, attempts)
