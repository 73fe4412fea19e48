"""A Playwright page wrapper for the tests of the web page."""

from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 375, "height": 740}, "is_mobile": True, "has_touch": True}


class BrowserSession:
    """A page that records console errors and requests outside the gateway `url` in `errors`."""

    def __init__(self, context, url):
        self.page, self.url, self.errors = context.new_page(), url, []
        self.page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        self.page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        self.page.on("request", self._record_external_request)
        self.dialog = self.page.locator("dialog[open]").last
        self.results = self.page.get_by_role("list", name="Results").get_by_role("listitem")
        self.search_field = self.page.get_by_role("searchbox", name="Search by text")
        self.field_error = self.page.get_by_role("search").get_by_role("alert")
        self.tiles = self.page.get_by_role("list", name="Images").get_by_role("listitem")

    def _record_external_request(self, request):
        if not request.url.removeprefix("blob:").startswith(f"{self.url}/"):
            self.errors.append(f"Request to a URL outside the gateway: {request.url}")

    def expect_console_error(self, text):
        """Assert that a recorded error contains `text`, and discard those that do.

        Chromium logs every failed request as a console error, so a test that causes one must call this.
        """
        assert any(text in error for error in self.errors)
        self.errors[:] = [error for error in self.errors if text not in error]

    def mock_collection_list(self, collection):
        """Filter the collection list to `collection`, because other tests share the stack and may corrupt theirs."""

        def fulfill_list(route):
            items = route.fetch(url=f"{self.url}/v1/collections?prefix={collection}").json()["collections"]
            route.fulfill(json={"collections": [item for item in items if item["name"] == collection], "next": None})

        self.page.route("**/v1/collections?*", fulfill_list)

    def dispatch_focus(self):
        """Dispatch the event of a return to the tab, which runs every poll at once."""
        self.page.evaluate("dispatchEvent(new Event('focus'))")

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def submit_text(self, text):
        self.search_field.fill(text)
        self.search_field.press("Enter")

    def get_axe_violations(self):
        """Return (impact, rule id, HTML) for each axe-core violation in the current DOM."""
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(Axe().axe_script)
        violations = self.page.evaluate("axe.run({resultTypes: ['violations']}).then(result => result.violations)")
        return [(rule["impact"], rule["id"], node["html"]) for rule in violations for node in rule["nodes"]]

    def open_route(self, **route):
        """Navigate to the URL whose fragment encodes `route`."""
        self.page.goto(f"{self.url}/#{urlencode(route, doseq=True)}")

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def get_link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def get_rows(self, list_name):
        return self.page.get_by_role("list", name=list_name, exact=True).get_by_role("listitem")

    def expect_heading(self, heading):
        expect(self.page.get_by_role("heading", name=heading, exact=True)).to_be_visible()

    def confirm_deletion(self):
        self.page.locator("dialog:is(.small, .medium)").get_by_role("button", name="Delete").click()

    def choose_files(self, button, files):
        """Click the locator `button` and select `files` in the file picker."""
        with self.page.expect_file_chooser() as chooser:
            button.click()
        chooser.value.set_files(files)

    def drop_files(self, paths, zone_heading):
        """Drag the files at `paths` onto the page and drop them on the zone titled `zone_heading`."""
        cdp_session = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
        cdp_session.send("Input.dispatchDragEvent", {"type": "dragEnter", "x": 5, "y": 5, "data": data})
        zone_bounds = self.page.get_by_role("heading", name=zone_heading).bounding_box()
        for event_type in ("dragOver", "dragOver", "drop"):
            cdp_session.send(
                "Input.dispatchDragEvent",
                {"type": event_type, "x": zone_bounds["x"], "y": zone_bounds["y"], "data": data},
            )

    def get_image_point(self, x_fraction, y_fraction):
        """Return the viewport coordinates of a fractional position in the topmost box editor."""
        bounds = self.page.locator(".editable").last.bounding_box()
        return {"x": bounds["x"] + x_fraction * bounds["width"], "y": bounds["y"] + y_fraction * bounds["height"]}

    def drag_box(self, start, end):
        """Drag the mouse from `start` to `end`, each an (x, y) fraction of the topmost box editor."""
        self.page.mouse.move(**self.get_image_point(*start))
        self.page.mouse.down()
        self.page.mouse.move(**self.get_image_point(*end), steps=3)
        self.page.mouse.up()

    @contextmanager
    def expect_search(self):
        """Wait for the search that the block triggers, and assert that the page renders its results.

        Sets `request`, `matches` and `ids`.
        """
        with self.page.expect_request("**/search") as event_info:
            yield
        response = event_info.value.response()
        assert response.ok, response.text()
        self.request, self.matches = event_info.value, response.json()["results"]
        self.ids = [match["id"] for match in self.matches]
        expect(self.page.locator(".results[aria-busy]")).to_have_count(0)
        expect(self.results.locator("small.truncate")).to_have_text(self.ids)

    @property
    def query(self):
        return self.request.post_data_json

    def download_file(self, button_name):
        """Click the button named `button_name` and return the downloaded bytes."""
        with self.page.expect_download() as event_info:
            self.get_button(button_name).click()
        return Path(event_info.value.path()).read_bytes()
