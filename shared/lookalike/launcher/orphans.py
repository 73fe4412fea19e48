"""Finds and terminates the processes of a supervisor's session, even after the supervisor was killed.

Process ids are reused, especially after a reboot, so a matching session id is not sufficient: each process must
also have the path of the session file in its environment.
"""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from lookalike.launcher.polling import wait_until

SESSION_FILE_VARIABLE = "LAUNCHER_SESSION"


def list_session_processes(session_file: Path) -> list[psutil.Process]:
    """Return the running processes of the session whose id is stored in `session_file`."""
    session_id = session_file.read_text()
    processes = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if str(os.getsid(pid)) != session_id:
                continue
            process = psutil.Process(pid)
            if process.environ().get(SESSION_FILE_VARIABLE) == str(session_file):
                processes.append(process)
    return processes


def terminate_orphans(session_file: Path) -> None:
    """Kill every process of the session in `session_file`, and wait until all have exited."""
    # Repeated, because a supervisor or a worker pool may fork during an iteration.
    while orphans := list_session_processes(session_file):
        for orphan in orphans:
            with suppress(psutil.NoSuchProcess):
                orphan.kill()
        wait_until(lambda: all(map(_has_exited, orphans)), f"Orphaned processes did not exit after SIGKILL: {orphans}.")


def _has_exited(process: psutil.Process) -> bool:
    """Return whether every thread of `process` has exited, which releases its ports and locks."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True
