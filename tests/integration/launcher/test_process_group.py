"""Restart and termination of supervised processes."""

import os
import subprocess
import sys

import psutil
import pytest

from lookalike.launcher.data_directory import DataDirectory
from lookalike.launcher.orphans import list_session_processes, terminate_orphans
from lookalike.launcher.polling import wait_until
from lookalike.launcher.process_group import ProcessGroup, list_processes

# Like a prefork pool, this command has a child process that survives its parent.
POOL_COMMAND = ["sh", "-c", "sleep 600 & wait"]


@pytest.fixture
def data_directory(tmp_path):
    with (data_directory := DataDirectory(tmp_path)).acquire_ownership():
        yield data_directory


def wait_for_pool(data_directory, excluded_process=None):
    """Wait for a pool process other than `excluded_process`, and return it and its child."""

    def has_started():
        pool = list_processes(data_directory).get("pool")
        return pool and pool != excluded_process and pool.children()

    wait_until(has_started, "The pool did not start.", 30)
    pool = list_processes(data_directory)["pool"]
    return pool, pool.children()[0]


@pytest.mark.parametrize("process_name", ["pool", "test-supervisor"])
def test_process_group_restarts_killed_process_and_terminates_its_children(data_directory, process_name):
    with ProcessGroup("test", data_directory, {"pool": POOL_COMMAND}, os.environ, stop_timeout_s=1):
        pool, child = wait_for_pool(data_directory)
        list_processes(data_directory)[process_name].kill()
        wait_for_pool(data_directory, excluded_process=pool)
        assert not child.is_running() or child.status() == psutil.STATUS_ZOMBIE
    assert list_session_processes(data_directory.run / "test.session") == []


def test_process_group_kills_program_that_ignores_sigterm(data_directory):
    with ProcessGroup(
        "test", data_directory, {"pool": ["sh", "-c", "trap '' TERM; sleep 600 & wait"]}, os.environ, stop_timeout_s=1
    ):
        pool, _ = wait_for_pool(data_directory)
    assert not pool.is_running()
    assert list_session_processes(data_directory.run / "test.session") == []


def test_terminate_orphans_skips_unrelated_process_with_reused_pid(data_directory):
    with subprocess.Popen(
        [sys.executable, "-c", "input()"], stdin=subprocess.PIPE, start_new_session=True
    ) as unrelated_process:
        (session_file := data_directory.run / "test.session").write_text(str(unrelated_process.pid))
        terminate_orphans(session_file)
        unrelated_process.communicate(b"\n")
    assert unrelated_process.returncode == 0
