"""Browser and sample collection fixtures for the tests of the web page."""

import io
import shutil
import uuid

import pytest
from PIL import Image, ImageOps
from playwright.sync_api import expect, sync_playwright

from tests.support.browser_session import DESKTOP, BrowserSession

# The headless shell is preferred: it creates a browser context in a third of the time.
BROWSER_EXECUTABLES = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
BROWSER_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TIMEOUT_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    """A headless Chromium. Module-scoped, because Playwright occupies the thread's event loop while it runs."""
    executable_path = next(filter(None, map(shutil.which, BROWSER_EXECUTABLES)), None)
    if executable_path is None:
        pytest.skip(f"The page's tests need a browser on PATH. Install one of: {', '.join(BROWSER_EXECUTABLES)}.")
    expect.set_options(timeout=TIMEOUT_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable_path, args=BROWSER_FLAGS) as chromium,
    ):
        yield chromium


@pytest.fixture
def create_session(browser, stack):
    """Return a factory of sessions whose new browser context stores `key`. Recorded errors fail the test."""
    sessions = []

    def open_session(key=stack.key, device=DESKTOP, **options):
        storage_items = [{"name": "lookalike-key", "value": key}] if key else []
        storage_state = {"origins": [{"origin": stack.url, "localStorage": storage_items}]}
        context = browser.new_context(storage_state=storage_state, **{"reduced_motion": "reduce", **device, **options})
        context.set_default_timeout(TIMEOUT_MS)
        sessions.append(BrowserSession(context, stack.url))
        return sessions[-1]

    yield open_session
    for session in sessions:
        session.page.context.close()
    assert [error for session in sessions for error in session.errors] == []


@pytest.fixture
def session(create_session):
    return create_session()


@pytest.fixture(scope="session")
def copy_files(photos):
    """Copies of the astronaut photo by id: identical, downscaled, and a mirrored and rotated crop."""
    original = Image.open(io.BytesIO(photos["astronaut"]))
    transformed_crop = ImageOps.mirror(original.crop((60, 20, 420, 340))).rotate(90, expand=True)
    files = {"copies/same.jpg": photos["astronaut"]}
    for name, image in {"small": original.resize((300, 300)), "turned": transformed_crop}.items():
        image.save(buffer := io.BytesIO(), "JPEG", quality=90)
        files[f"copies/{name}.jpg"] = buffer.getvalue()
    return files


@pytest.fixture(scope="session")
def sample_collection(stack, photos, copy_files):
    """The name of a read-only collection with the photos, metadata, `copy_files` and one failed image."""
    name = f"sample-{uuid.uuid4().hex[:6]}"
    path = f"/v1/collections/{name}"
    truncated_jpeg = photos["coffee"][: len(photos["coffee"]) // 2]
    stack.index_images(
        name, {f"{photo}.jpg": data for photo, data in photos.items()} | copy_files | {"half.jpg": truncated_jpeg}
    )
    for price, photo in enumerate(["astronaut", "chelsea", "coffee", "rocket"], 1):
        metadata = {"price": price, "shelf": "odd" if price % 2 else "even"}
        stack.http.patch(f"{path}/images/{photo}.jpg", json={"metadata": metadata}).raise_for_status()
    return name


@pytest.fixture(scope="session")
def monitored_collection(stack, sample_collection, tmp_path_factory):
    """`sample_collection` with the watch `copies` on its own images, and the empty source `inbox`."""
    path = f"/v1/collections/{sample_collection}"
    stack.http.put(f"{path}/watches/copies", json={"reference_collection": sample_collection}).raise_for_status()
    options = {"path": str(tmp_path_factory.mktemp("inbox")), "interval_s": None}
    stack.http.put(f"{path}/sources/inbox", json=options).raise_for_status()
    return sample_collection
