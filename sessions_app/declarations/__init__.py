"""What users declare, such as tools and waits, the registry of their agents, and the system checks of both."""
