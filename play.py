"""Run with --help for every key."""

from unhiss.playground.command import main

if __name__ == "__main__":
    main()
