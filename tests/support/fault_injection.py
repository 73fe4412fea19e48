"""Fault injection into a stack's own processes."""

import signal
import time
from contextlib import contextmanager, suppress

import httpx
import psutil
from redis import Redis

from lookalike.launcher.polling import wait_until


def get_process_tree(stack, name):
    process = psutil.Process(stack.pids[name])
    return [process, *process.children(recursive=True)]


def kill_services(stack, *names):
    """Send SIGKILL to the main process of each program in `names`, and wait until all have restarted."""
    old_pids = stack.pids
    for name in names:
        psutil.Process(old_pids[name]).kill()
    wait_until(lambda: all(stack.pids.get(name, old_pids[name]) != old_pids[name] for name in names), "No restart.")


def kill_workers(stack, name):
    for process in get_process_tree(stack, name)[1:]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def simulate_power_failure(stack):
    stack.kill_all()
    stack.start()


def flush_redis(stack):
    with Redis.from_url(stack.settings.get_secret("redis_url")) as redis:
        redis.flushall()


@contextmanager
def suspend_service(stack, name):
    """Keep the process tree of the program `name` stopped with SIGSTOP during the block."""
    processes = get_process_tree(stack, name)
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


def retry_until_available(request, timeout_s=120):
    """Call `request` until it gets neither a 503 nor a transport error, and return its successful response."""
    deadline = time.monotonic() + timeout_s
    while True:
        with suppress(httpx.TransportError):
            if (response := request()).status_code != 503:
                assert response.is_success, response.text
                return response
        assert time.monotonic() < deadline, "The stack did not recover."
        time.sleep(0.2)
