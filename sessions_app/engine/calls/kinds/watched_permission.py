"""A request for approval in a watched session, which Layover may not or cannot answer."""

from sessions_app.models import Call

from .permission import kind as permission
from .watched_tool import WatchedKind


class WatchedPermissionKind(WatchedKind):
    is_approval = needs_person = True

    label, opening_words = permission.label, permission.opening_words
    ok_word, not_ok_word = permission.ok_word, permission.not_ok_word

    def why(self, call: Call) -> str:
        return "It waits for its session's owner to approve or deny it."

    def title(self, call: Call) -> str:
        return permission.title(call)

    def wrong_decision(self, call: Call, verb: str) -> str:
        return f"{super().wrong_decision(call, verb)} To decide it here, declare its server with steer=True."


kind = WatchedPermissionKind()
