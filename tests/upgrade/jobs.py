"""Finishing the outside jobs in a released database, at the callback URLs that the release handed out."""

import httpx


def finish_jobs(site, jobs):
    """Post each job's result to the route that its value names, and check that it is accepted."""
    for job in jobs:
        route = job["value"]
        answer = httpx.post(job["url"] + route, json=route, trust_env=False) if route else site.finish(job, "built")
        assert answer.json() == {"ok": True, "verdict": "accepted"}
