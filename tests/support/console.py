"""Reading the console's pages, and using them as a browser would."""

from html.parser import HTMLParser

from django.contrib.messages import get_messages

CONSOLE = "/admin/sessions_app/"


def words(response):
    assert response.status_code == 200
    texts, parser = [], HTMLParser()
    parser.handle_data = texts.append
    parser.feed(response.text)
    return " ".join(" ".join(texts).split())


def said(response):
    return [str(message) for message in get_messages(response.wsgi_request)]


def tags(response):
    """Each as its name and its attributes."""
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda name, attributes: found.append((name, dict(attributes)))
    parser.feed(response.text)
    return found


def button(response, action, row):
    """The address that a row's button posts to, or that its link opens."""
    (found,) = [each for _, each in tags(response) if each.get("id") == f"{action}-{row.pk}"]
    return found.get("formaction") or found["href"]


def submit(client, page, **typed):
    """Post the form of a page that asks, with its hidden fields."""
    everything = tags(page)
    (start,) = [index for index, (_, each) in enumerate(everything) if each.get("class") == "lay-form"]
    hidden = {}
    for _, each in everything[start:]:
        if each.get("type") == "hidden":
            hidden.setdefault(each["name"], []).append(each.get("value") or "")
    return client.post(everything[start][1]["action"], hidden | typed)


def listed(response):
    """The rows of a list's page."""
    return list(response.context_data["cl"].result_list)
