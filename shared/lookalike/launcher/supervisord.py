"""The entry point of the supervisor process. It takes supervisord's arguments, and exits when stdin is closed."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from supervisor import events
from supervisor.medusa.asyncore_25 import ExitNow
from supervisor.options import ServerOptions
from supervisor.states import SupervisorStates
from supervisor.supervisord import Supervisor

MAX_BACKOFF_S = 10


class ParentPipeWatcher:
    """A supervisord dispatcher that requests shutdown at the end of stdin, which any exit of the launcher causes.

    The method names are those of supervisord's dispatcher interface.
    """

    def __init__(self, options: ServerOptions) -> None:
        self.options = options

    def readable(self) -> bool:
        return bool(self.options.mood == SupervisorStates.RUNNING)

    def writable(self) -> bool:
        return False

    def handle_read_event(self) -> None:
        self.options.mood = SupervisorStates.SHUTDOWN


def _kill_children(event: Any) -> None:
    """Kill the process group of `event.process`, whose orphaned workers would otherwise hold leases or the port."""
    if event.process.pid:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(event.process.pid, signal.SIGKILL)


def _handle_unexpected_exit(event: Any) -> None:
    """Kill the children of `event.process`, limit its restart backoff, and print a warning."""
    _kill_children(event)
    event.process.backoff = min(event.process.backoff, MAX_BACKOFF_S)
    name, log_path = event.process.config.name, Path(event.process.config.stdout_logfile).absolute()
    with suppress(OSError):
        os.write(2, os.fsencode(f"Warning: {name} stopped and will be started again. Its log is {log_path}\n"))


class ManagedSupervisor(Supervisor):  # type: ignore[misc]
    """A supervisor that exits with its parent and kills the children of exited programs."""

    def runforever(self) -> None:
        """Register the stdin watcher and the event handlers, start the programs, and run the event loop."""
        self.options.get_socket_map()[sys.stdin.fileno()] = ParentPipeWatcher(self.options)
        events.subscribe(events.ProcessStateStoppedEvent, _kill_children)
        events.subscribe((events.ProcessStateExitedEvent, events.ProcessStateBackoffEvent), _handle_unexpected_exit)
        for group in self.process_groups.values():
            group.transition()  # The event loop would sleep for 1 s before starting them.
        super().runforever()


def main() -> None:
    """Run supervisord with the arguments in `sys.argv`."""
    options = ServerOptions()
    options.realize(sys.argv[1:])
    options.first, options.test = True, False
    with suppress(ExitNow):
        ManagedSupervisor(options).main()


if __name__ == "__main__":
    main()
