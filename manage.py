#!/usr/bin/env python
from reach_platform.cli import main

if __name__ == "__main__":
    main()
