#!/usr/bin/env python
from sessions_app.site.cli import main

if __name__ == "__main__":
    main()
