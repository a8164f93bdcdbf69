"""A chat's front end as a client: its threads and runs, its suggestions, and what CopilotKit needs."""
