#!/usr/bin/env python
"""Runs Django's management commands as well as those of `toolhub`."""

from toolhub.cli import main

if __name__ == "__main__":
    main(allow_django_commands=True)
