"""Installs programs from conda-forge into the cache directory."""

import asyncio
import re
import shutil
import sys
from pathlib import Path

from filelock import FileLock

from lookalike.errors import SetupError

# Pinned, because database files are specific to a release series and must still open after the cache is cleared.
MONGODB_PACKAGE = "mongodb=8.3"
REDIS_PACKAGE = "redis-server=8"


def fetch_program(package: str, executable_name: str, cache_directory: Path) -> Path:
    """Return the path of `executable_name` in `package`, a conda match specification such as `redis-server=8`.

    The first call installs the package in `cache_directory`; later calls need no network.
    """
    prefix = cache_directory.absolute() / "programs" / re.sub(r"[^\w.]+", "-", package)
    completion_marker, download_directory = prefix / ".complete", Path(f"{prefix}.downloads")
    prefix.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not completion_marker.exists():
            print(f"Installing {package} from conda-forge (first start only).", file=sys.stderr)
            try:
                asyncio.run(_install_package(package, prefix, prefix.parent / "index", download_directory))
            except Exception as error:  # The exceptions of rattler have no common base class.
                raise SetupError(
                    f"{package} could not be installed from conda-forge: {error}. Check the network, or set "
                    "LOOKALIKE_MONGODB_URL and LOOKALIKE_REDIS_URL to external servers."
                ) from error
            shutil.rmtree(download_directory, ignore_errors=True)  # The downloads would double the cache size.
            completion_marker.touch()
    return prefix / "bin" / executable_name


async def _install_package(package: str, prefix: Path, index_directory: Path, download_directory: Path) -> None:
    """Resolve the dependencies of `package`, and install it with them under `prefix`."""
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=index_directory),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=download_directory, show_progress=sys.stderr.isatty())
