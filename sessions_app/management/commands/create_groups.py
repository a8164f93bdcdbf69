from typing import Any

from django.contrib.auth.models import Group, Permission
from django.core.management import BaseCommand, CommandError

VIEWER = [
    "view_session",
    "view_call",
    "view_pendingcall",
    "view_delivery",
    "view_rejectedevent",
    "view_outboundcallback",
    "view_runtime",
    "view_peer",
]
APPROVER = [*VIEWER, "approve_call", "deny_call", "answer_call"]
OPERATOR = [
    *APPROVER,
    "add_session",
    "add_turn",
    "cancel_session",
    "retry_turn",
    "resolve_call",
    "retry_call",
    "extend_call",
    "retry_hook",
    "resend_outboundcallback",
]
GROUPS = {"Layover viewer": VIEWER, "Layover approver": APPROVER, "Layover operator": OPERATOR}


class Command(BaseCommand):
    help = "Create groups for Layover's viewers, approvers and operators. It adds what they lack, and removes nothing."

    def handle(self, *args: Any, **options: Any) -> None:
        ours = Permission.objects.filter(content_type__app_label="sessions_app")
        if ours.filter(codename__in=OPERATOR).count() < len(OPERATOR):
            raise CommandError("Layover's permissions do not exist yet. Run `migrate` first.")
        for name, codenames in GROUPS.items():
            group, is_new = Group.objects.get_or_create(name=name)
            group.permissions.add(*ours.filter(codename__in=codenames))
            self.stdout.write(f"{'Created' if is_new else 'Updated'} the group {name}.")
