"""Runs the watch service."""

import os

from lookalike_query.bootstrap import configure_process

NICENESS = 10


def main() -> None:
    """Serve at low priority until the process is stopped."""
    # A thread inherits its priority when it starts, which may be during an import.
    os.nice(NICENESS)
    with configure_process("watch") as settings:
        from lookalike_query.watches.service import run_service

        run_service(settings)


if __name__ == "__main__":
    main()
