"""A2A 1.0 as it is on the wire, for the task "far"."""


def status(state, words="", second=0, **message):
    said = {"message": {"messageId": words, "role": "ROLE_AGENT", "parts": [{"text": words}], **message}}
    return {"state": f"TASK_STATE_{state}", "timestamp": f"2026-01-01T00:00:0{second}Z", **(said if words else {})}


def task(state, *parts, words="", **fields):
    artifacts = {"artifacts": [{"artifactId": "a", "parts": list(parts)}]} if parts else {}
    return {"id": "far", "contextId": "c", "status": status(state, words), **artifacts, **fields}


def update(*arguments, **fields):
    return {"statusUpdate": {"taskId": "far", "contextId": "c", "status": status(*arguments, **fields)}}


def interface(url, version="1.0", binding="JSONRPC", **more):
    return {"url": url, "protocolBinding": binding, "protocolVersion": version, **more}
