"""Runs a group of programs under supervisord, and restarts supervisord if it exits."""

import shlex
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Self

import psutil

from lookalike.launcher.data_directory import DataDirectory, write_private_file
from lookalike.launcher.orphans import SESSION_FILE_VARIABLE, list_session_processes, terminate_orphans

SUPERVISORD_TEMPLATE = """\
[supervisord]
nodaemon = true
silent = true
nocleanup = true
minfds = 4096
logfile = logs/{group}-supervisor.log
logfile_maxbytes = 1MB
logfile_backups = 1
pidfile = run/{group}.pid

[group:{group}]
programs = {program_names}
"""
# Commands are passed in environment variables, because `%`, `;` and `#` in a path are special to the INI parser.
PROGRAM_TEMPLATE = """
[program:{name}]
command = %(ENV_LAUNCHER_COMMAND_{index})s
autorestart = true
startsecs = 3
startretries = 1000000
stopwaitsecs = {stop_timeout_s}
killasgroup = true
umask = 077
redirect_stderr = true
stdout_logfile = logs/{name}.log
stdout_logfile_maxbytes = 10MB
stdout_logfile_backups = 3
"""


def build_service_command(service: str) -> list[str]:
    """Return the command that runs `service`. The watch service shares the query service's package."""
    return build_module_command("lookalike_query.watches" if service == "watch" else f"lookalike_{service}")


def build_module_command(module_name: str) -> list[str]:
    """Return the command that runs `module_name` without the working directory on `sys.path`."""
    return [sys.executable, "-P", "-m", module_name]


class ProcessGroup:
    """A context manager that runs `commands`, keyed by program name, in the data directory.

    On exit, a program that is still running `stop_timeout_s` seconds after SIGTERM is killed.
    """

    def __init__(
        self,
        name: str,
        data_directory: DataDirectory,
        commands: Mapping[str, Sequence[str]],
        env: Mapping[str, str],
        stop_timeout_s: int,
    ) -> None:
        self._data_directory = data_directory
        self._session_file = data_directory.run / f"{name}.session"
        self._config_path = f"run/{name}.conf"
        self._env = {**env, SESSION_FILE_VARIABLE: str(self._session_file)}
        self._config_text = SUPERVISORD_TEMPLATE.format(group=name, program_names=",".join(commands))
        for index, (program_name, command) in enumerate(commands.items()):
            self._config_text += PROGRAM_TEMPLATE.format(name=program_name, index=index, stop_timeout_s=stop_timeout_s)
            self._env[f"LAUNCHER_COMMAND_{index}"] = shlex.join(command)
        self._stop_requested = threading.Event()
        self._lifecycle_lock = threading.Lock()
        self._monitor_thread = threading.Thread(target=self._monitor_supervisor, daemon=True)

    def __enter__(self) -> Self:
        write_private_file(self._data_directory.root / self._config_path, self._config_text)
        self._start_supervisor()
        self._monitor_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lifecycle_lock:
            self._stop_requested.set()
            self._close_supervisor_stdin()
        self._monitor_thread.join()

    def _start_supervisor(self) -> None:
        """Start supervisord in a new session, and write the session id to the session file."""
        self._supervisor = subprocess.Popen(
            [*build_module_command("lookalike.launcher.supervisord"), "--configuration", self._config_path],
            cwd=self._data_directory.root,
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
        write_private_file(self._session_file, str(self._supervisor.pid))

    def _close_supervisor_stdin(self) -> None:
        """Close supervisord's standard input, which makes it shut down."""
        assert self._supervisor.stdin
        self._supervisor.stdin.close()

    def _monitor_supervisor(self) -> None:
        """Whenever supervisord exits, terminate its orphans and restart it, unless a stop was requested."""
        while True:
            self._supervisor.wait()
            terminate_orphans(self._session_file)
            self._stop_requested.wait(1)
            with self._lifecycle_lock:
                self._close_supervisor_stdin()
                if self._stop_requested.is_set():
                    return
                print(
                    f"Warning: the supervisor of the {self._session_file.stem} exited and is being restarted.",
                    file=sys.stderr,
                )
                self._start_supervisor()


def list_processes(data_directory: DataDirectory) -> dict[str, psutil.Process]:
    """Return the running supervisors and their programs by name, without the programs' child processes."""
    processes = {}
    for session_file in data_directory.run.glob("*.session"):
        supervisor_pid = int(session_file.read_text())
        for process in list_session_processes(session_file):
            with suppress(psutil.Error):
                if process.pid == supervisor_pid:
                    processes[f"{session_file.stem}-supervisor"] = process
                elif process.ppid() == supervisor_pid and (name := process.environ().get("SUPERVISOR_PROCESS_NAME")):
                    processes[name] = process
    return processes
