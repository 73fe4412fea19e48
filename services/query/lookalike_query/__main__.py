"""Runs the query service."""

import sys

from lookalike_query.bootstrap import configure_process


def main() -> None:
    """Serve until the process is stopped. Searches run concurrently, each on one core."""
    # Most NumPy calls release the GIL, and with the default interval a search may wait 5 ms to reacquire it.
    sys.setswitchinterval(0.0005)
    with configure_process("query") as settings:
        from lookalike_query.service import run_service

        run_service(settings)


if __name__ == "__main__":
    main()
