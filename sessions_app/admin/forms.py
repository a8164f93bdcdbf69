"""What the console's actions ask for."""

import uuid
from datetime import timedelta
from typing import Any

from django import forms

from sdk_bridge import jsontext
from sessions_app import registry
from sessions_app.engine import limits


class Lines(forms.CharField):
    """Browsers send CRLF."""

    widget = forms.Textarea(attrs={"rows": 5})

    def to_python(self, value: Any) -> str | None:
        return super().to_python(value.replace("\r\n", "\n") if value else value)


class PromptForm(forms.Form):
    prompt = Lines(max_length=limits.MAX_PROMPT_CHARACTERS)
    # So that a double click sends it once.
    idempotency_key = forms.CharField(widget=forms.HiddenInput, required=False, initial=lambda: uuid.uuid4().hex)


class StartForm(PromptForm):
    agent = forms.ChoiceField(choices=lambda: sorted((agent.name, agent.name) for agent in registry.declared()))
    field_order = ["agent"]


class DenyForm(forms.Form):
    reason = Lines(required=False, max_length=limits.MAX_REASON_CHARACTERS, help_text="The model reads this.")


class ResolveForm(forms.Form):
    failed = forms.TypedChoiceField(
        label="Outcome", choices=[("0", "It succeeded"), ("1", "It failed")], coerce=lambda value: value == "1"
    )
    output = Lines(label="Result or error", required=False, help_text="JSON or plain text. The model reads this.")

    def clean_output(self) -> Any:
        try:
            return jsontext.loads_bounded(self.cleaned_data["output"])
        except ValueError:
            return self.cleaned_data["output"]


class ExtendForm(forms.Form):
    by = forms.TypedChoiceField(
        label="Extend by",
        choices=[(1, "1 hour"), (24, "1 day"), (168, "1 week"), (720, "30 days")],
        coerce=lambda hours: timedelta(hours=int(hours)),
        initial=24,
    )
