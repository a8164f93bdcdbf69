"""Gives every call a policy, and names the arguments of open calls by their aliases.

Release 1 stored no policy, and ignored a parameter's alias. Both are read from the tools that this process declares.
"""

from collections import defaultdict
from typing import Any

from django.core.management import CommandError
from django.db import migrations
from django.db.models import Q

from sessions_app.declarations import registry
from sessions_app.declarations.arguments import PREFIX

UNDECLARED = """Open calls need these declarations, which this process lacks:
{}
Migrate with the settings that your workers have, such as LAYOVER_AGENTS. If one is gone for good, cancel its sessions
in the console of the release that you had, which still works on these tables. Then stop that, and migrate again."""


def complete_calls(apps: Any, schema_editor: Any) -> None:
    calls = apps.get_model("sessions_app", "Call").objects.using(schema_editor.connection.alias)
    ours = calls.exclude(state="settled").filter(builtin=False, parent=None, variant__in=["", "served"])
    affected = ours.filter(Q(tool_idempotent=None) | Q(kind__in=["permission", "tool", "deferred"]))
    lacking = defaultdict(list)
    for call in affected.select_related("session").iterator(200):
        agent = registry.find_declaration(call.session.agent)
        if not agent:
            lacking[f"the agent {call.session.agent}"].append(call.session_id)
        elif tool := agent.described_tool(call.name):
            policy = _policy(tool) if call.tool_idempotent is None else {}
            calls.filter(pk=call.pk).update(arguments=_by_alias(call.arguments, tool.arguments), **policy)
        elif call.tool_idempotent is None:  # with a policy, its tool may come from `configure` or an MCP server
            lacking[f"the tool {call.name} of the agent {agent.name}"].append(call.session_id)
    if lacking:
        lines = (f"  {what}: {len(ids)} open, such as in the session {ids[0]}" for what, ids in sorted(lacking.items()))
        raise CommandError(UNDECLARED.format("\n".join(lines)))
    calls.filter(tool_idempotent=None).update(tool_idempotent=False)


def _policy(tool: Any) -> dict[str, Any]:
    return {"tool_kind": tool.kind, "tool_idempotent": tool.idempotent, "tool_time_limit": tool.time_limit}


def _by_alias(given: Any, declared: Any) -> Any:
    if not (isinstance(given, dict) and hasattr(declared, "model")):  # a tool with only a schema has no aliases
        return given
    aliases = {name.removeprefix(PREFIX): field.validation_alias for name, field in declared.model.model_fields.items()}
    renamed = {name: alias for name, alias in aliases.items() if isinstance(alias, str) and alias not in given}
    shown = declared.schema["properties"]
    return {key if key in shown else renamed.get(key, key): value for key, value in given.items()}


class Migration(migrations.Migration):
    dependencies = [
        ("sessions_app", "0039_unfinished_turns_index"),
    ]

    operations = [
        migrations.RunPython(complete_calls, migrations.RunPython.noop),
    ]
