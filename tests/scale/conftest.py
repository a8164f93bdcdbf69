def pytest_ignore_collect(config):
    """These tests read PostgreSQL's plans."""
    return None if config.getoption("--postgres") else True
