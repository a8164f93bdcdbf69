"""A model's Markdown as HTML that loads nothing and runs nothing."""

from typing import Any

from django.utils.safestring import SafeString, mark_safe
from markdown_it import MarkdownIt

SAFE_LINKS = ("http://", "https://", "mailto:")


class SafeMarkdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        """Allow only http, https and mailto links. A relative link could lead to the console's own actions."""
        return url.lower().startswith(SAFE_LINKS)


def _opening_with(**attributes: str) -> Any:
    """Make a render rule that adds these attributes to an opening tag.

    It also moves a column's alignment out of the inline style, which a strict CSP would block.
    """

    def render(renderer: Any, tokens: Any, index: int, options: Any, environment: Any) -> Any:
        if style := tokens[index].attrs.pop("style", ""):
            tokens[index].attrs["data-align"] = style.removeprefix("text-align:")
        tokens[index].attrs.update(attributes)
        return renderer.renderToken(tokens, index, options, environment)

    return render


# An image becomes a link to it.
_markdown = (
    SafeMarkdown("commonmark", {"html": False, "breaks": True}).enable(["table", "strikethrough"]).disable("image")
)
_markdown.add_render_rule("link_open", _opening_with(rel="noreferrer noopener nofollow"))
_markdown.add_render_rule("th_open", _opening_with())
_markdown.add_render_rule("td_open", _opening_with())


def rendered(text: str) -> SafeString:
    """Render Markdown as HTML. Code blocks and tables get a `tabindex`, so that the keyboard can scroll them."""
    html: str = _markdown.render(text)
    return mark_safe(html.replace("<pre>", '<pre tabindex="0">').replace("<table>", '<table tabindex="0">'))
