"""The forms of the console's actions."""

import uuid
import zlib
from datetime import timedelta
from typing import Any

from django import forms

from sdk_bridge import jsontext
from sessions_app.declarations import registry
from sessions_app.declarations.attachments import MAX_BYTES, MAX_FILES, Attachment
from sessions_app.engine import limits
from sessions_app.engine.files import ReadAttachment, read
from sessions_app.models import Call
from sessions_app.text.formatting import plain

FILE_LIMITS = f"At most {MAX_FILES} files, of {MAX_BYTES // 2**20} MiB together."
LONGEST_EXTENSION = timedelta(days=30)


class Lines(forms.CharField):
    """A multi-line text field that keeps its text as typed, except that a browser's CRLF becomes LF."""

    widget = forms.Textarea(attrs={"rows": 5})

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(strip=False, **kwargs)

    def to_python(self, value: Any) -> str | None:
        return super().to_python(value.replace("\r\n", "\n") if value else value)


def _json(text: str) -> Any:
    try:
        return jsontext.loads_bounded(text)
    except ValueError as error:
        raise forms.ValidationError(f"This is not JSON: {error}") from None


class SeveralFilesInput(forms.FileInput):
    allow_multiple_selected = True


class Attachments(forms.Field):
    widget = SeveralFilesInput

    def clean(self, value: Any) -> list[ReadAttachment]:
        """Read the uploaded files, after checking their number and their total size."""
        if len(files := value or []) > MAX_FILES or sum(file.size for file in files) > MAX_BYTES:
            raise forms.ValidationError(f"That is too much. {FILE_LIMITS}")
        try:
            return read([Attachment(file.name, file.read(), file.content_type) for file in files])
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None


class RowForm(forms.Form):
    starts_filled = False  # with values of its row, which a saved draft must not replace unasked

    def fit(self, call: Call) -> None:
        """Adapt the form's fields and initial values to the call that it is for."""


class PromptForm(forms.Form):
    prompt = Lines(required=False, max_length=limits.MAX_PROMPT_CHARACTERS)
    attachments = Attachments(required=False, help_text=FILE_LIMITS)
    # The key makes a double click send the prompt only once.
    idempotency_key = forms.CharField(widget=forms.HiddenInput, required=False, initial=lambda: uuid.uuid4().hex)

    @property
    def lost_files(self) -> str:
        """Name the files that were posted. A page cannot put them back into the form, so it asks for them again."""
        return ", ".join(plain(file.name) for file in self["attachments"].data or ())

    def full_clean(self) -> None:
        if self.lost_files:
            self.fields["attachments"].widget.attrs["required"] = True  # only the browser enforces this
        super().full_clean()

    def clean(self) -> None:
        fields = self.cleaned_data
        if fields.get("attachments") == [] and "prompt" in fields and not fields["prompt"].strip():
            self.add_error("prompt", "Write a prompt, or choose a file.")
        # The browser's Back button brings the same key again, but another prompt is no repeat.
        files = [(each.name, zlib.crc32(each.data)) for each in fields.get("attachments", ())]
        said = ascii([fields.get("prompt"), fields.get("metadata"), files])
        fields["idempotency_key"] = limits.senders_key(said, fields.get("idempotency_key", ""))


class StartForm(PromptForm):
    agent = forms.ChoiceField(choices=lambda: sorted((agent.name, agent.name) for agent in registry.declared()))
    metadata = forms.CharField(required=False, help_text='A JSON object, such as {"tenant": "acme"}. Tools trust it.')
    field_order = ["agent"]

    def clean_metadata(self) -> Any:
        return _json(self.cleaned_data["metadata"] or "{}")


class DenyForm(forms.Form):
    reason = Lines(required=False, max_length=limits.MAX_REASON_CHARACTERS, help_text="The model reads this.")


class AnswerForm(RowForm):
    answer = Lines(max_length=limits.MAX_PROMPT_CHARACTERS, help_text="The model reads this.")

    def fit(self, call: Call) -> None:
        """Offer the question's choices, if it has any, as radio buttons.

        Each is posted as its index, since a browser would change the line ends in its text.
        """
        if choices := call.choices:
            self.fields["answer"] = forms.TypedChoiceField(
                choices=[(number, plain(choice)) for number, choice in enumerate(choices)],
                coerce=lambda number: choices[int(number)],
                widget=forms.RadioSelect,
            )


class ResolveForm(forms.Form):
    failed = forms.TypedChoiceField(
        label="Outcome", choices=[("0", "It succeeded"), ("1", "It failed")], coerce=lambda value: value == "1"
    )
    output = Lines(label="Result or error", required=False, help_text="The model reads this, as you type it.")
    format = forms.ChoiceField(
        label="It is", choices=[("text", "Text"), ("json", "JSON")], required=False, help_text="JSON is checked first."
    )

    def clean(self) -> None:
        """Parse the output if it is given as JSON.

        A value that the model would then not read as it was typed, such as 3.10 or null, is kept as text.
        """
        if self.cleaned_data.pop("format", "") == "json" and (text := self.cleaned_data.get("output")) is not None:
            value = _json(text)
            if value is not None and jsontext.dumps(value) == jsontext.dumps(jsontext.loads_as_written(text)):
                self.cleaned_data["output"] = value


class ArgumentsForm(RowForm):
    starts_filled = True

    arguments = Lines(
        widget=forms.Textarea(attrs={"rows": 12, "class": "lay-code", "spellcheck": "false"}),
        help_text="A JSON object. The tool runs with these, and the model is told.",
    )

    def fit(self, call: Call) -> None:
        self.initial = {"arguments": plain(call.arguments, indent=2)}

    def clean_arguments(self) -> Any:
        if not isinstance(arguments := _json(self.cleaned_data["arguments"]), dict):
            raise forms.ValidationError("The arguments have to be a JSON object.")
        return arguments


class ExtendForm(forms.Form):
    by = forms.TypedChoiceField(
        label="Extend by",
        choices=[(1, "1 hour"), (24, "1 day"), (168, "1 week"), (LONGEST_EXTENSION.days * 24, "30 days")],
        coerce=lambda hours: timedelta(hours=int(hours)),
        initial=24,
    )
