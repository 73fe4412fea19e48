"""Entry point of the feedback service, and its task for searches."""

import signal
import threading
from dataclasses import replace
from functools import partial

from threadpoolctl import threadpool_limits

from lookalike.descriptors.registry import create_descriptor, create_method_descriptor
from lookalike.encoders.base import NoEncoders
from lookalike.launcher.startup import exit_on_setup_error, require_linux, wait_for_redis
from lookalike.messaging import heartbeat
from lookalike.messaging.broker import Broker
from lookalike.messaging.messages import LearnTask
from lookalike.ranking.strategies import get_strategy
from lookalike.runtime.logging import configure_logging
from lookalike.settings import load_settings
from lookalike_feedback.training import start_training

THREAD_COUNT = 4
"""Enough that a task with few labels is not blocked by one with hundreds."""


def handle_learn_task(broker: Broker, task: LearnTask) -> None:
    """Learn a concept from the labels of `task`, and send its search back to the query service for ranking."""
    descriptors = {name: create_descriptor(name, values, NoEncoders()) for name, values in task.descriptors.items()}
    descriptor = create_method_descriptor(task.search.method, descriptors)
    concept = get_strategy(descriptor).learn_concept(task.example, task.positives, task.negatives, task.context)
    broker.send_task(replace(task.search, concept=concept))


@exit_on_setup_error()
def main() -> None:
    """Run the feedback service until it is stopped."""
    require_linux()
    settings = load_settings()
    configure_logging(settings, "feedback")
    wait_for_redis(settings)
    # The matrices are small, and sums split over a varying number of cores would differ between replicas.
    threadpool_limits(1)
    start_training(settings)
    broker = Broker(settings)
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    with broker.consume_searches("feedback", {"learn": THREAD_COUNT}, partial(handle_learn_task, broker)):
        heartbeat_stop_event = heartbeat.start_heartbeat(broker.redis, "feedback")
        stop_event.wait()
    heartbeat_stop_event.set()
    heartbeat.remove_heartbeat(broker.redis)


if __name__ == "__main__":
    main()
