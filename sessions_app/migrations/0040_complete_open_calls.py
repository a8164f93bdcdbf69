"""Gives every call a policy, and names the arguments of open calls by their aliases.

Release 1 stored no policy, and ignored a parameter's alias. Both are read from the tools that this process declares.
"""

from typing import Any

from django.core.management import CommandError
from django.db import migrations

from sessions_app import registry
from sessions_app.arguments import PREFIX

UNDECLARED = (
    "These agents have open calls, and this process does not declare them: {}. The upgrade needs their tools. "
    "Migrate with the settings that your workers have, such as LAYOVER_AGENTS. "
    "If an agent is gone for good, declare one of that name with no tools until you have migrated."
)


def complete_calls(apps: Any, schema_editor: Any) -> None:
    calls = apps.get_model("sessions_app", "Call").objects.using(schema_editor.connection.alias)
    of_tools = calls.exclude(state="settled").filter(builtin=False, parent=None)
    agents = of_tools.filter(tool_idempotent=None).order_by().values_list("session__agent", flat=True).distinct()
    if undeclared := sorted(name for name in agents if not registry.find_declaration(name)):
        raise CommandError(UNDECLARED.format(", ".join(undeclared)))
    for call in of_tools.select_related("session").iterator(200):
        agent = registry.find_declaration(call.session.agent)
        tool = agent and agent.described_tool(call.name)
        changes = _policy(tool) if call.tool_idempotent is None else {}
        if tool and (arguments := _by_alias(call.arguments, tool.arguments)) != call.arguments:
            changes["arguments"] = arguments
        if changes:
            calls.filter(pk=call.pk).update(**changes)
    calls.filter(tool_idempotent=None).update(tool_idempotent=False)


def _policy(tool: Any) -> dict[str, Any]:
    if not tool:
        return {"tool_kind": "tool"}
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
