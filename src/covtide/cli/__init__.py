"""The command line. Its modules import the library only when a command runs, which keeps --help quick."""

from covtide.cli.app import main

__all__ = ["main"]
