"""A client for the GitHub Copilot CLI runtime, protocols 2 to 3."""
