"""`python -m covtide`."""

from covtide.cli import main

if __name__ == "__main__":
    main()
