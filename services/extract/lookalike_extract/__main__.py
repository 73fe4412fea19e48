"""Entry point of the extract service: a prefork pool in which each child has its own connections and encoders."""

import os
from functools import cache

import billiard.pool

from lookalike.launcher.startup import claim_redis, exit_on_setup_error, require_linux
from lookalike.messaging.broker import Broker
from lookalike.runtime.logging import configure_logging
from lookalike.settings import load_settings
from lookalike_extract.worker import Worker


@exit_on_setup_error()
def main() -> None:
    """Run the extract service until it is stopped."""
    require_linux()
    settings = load_settings()
    configure_logging(settings, "extract")
    ownership = claim_redis(settings)
    # Created by a child's first task, because a Worker is not fork-safe and a child has a startup timeout of 4 s.
    get_worker = cache(lambda: Worker.from_settings(settings))
    # An exiting child waits until its parent has read its results, which a stopping parent may never do. The results
    # are empty, so reduce that timeout from 30 s to 1 s.
    billiard.pool.GUARANTEE_MESSAGE_CONSUMPTION_RETRY_LIMIT = 10
    concurrency = settings.extract_workers or os.process_cpu_count() or 1
    Broker(settings).run_worker(
        "extract",
        {"extract": lambda: get_worker().process_batches()},
        pool="prefork",
        concurrency=concurrency,
        renew_claim=ownership.renew_claim,
    )


if __name__ == "__main__":
    main()
