"""The manual's storefront page, served from an origin other than the gateway's."""

import re
from pathlib import Path

from playwright.sync_api import expect

from lookalike import Client, Item
from tests.support.http_server import ScriptedResponse, run_http_server
from tests.support.images import FAST_OPTIONS, create_image

EXAMPLE_PATH = Path(__file__).parents[3] / "docs/storefront.html"
TITLES = ["Cup", "<b>Mug</b>", "Plate", "Draft"]


def test_storefront_searches_from_listed_origin_only(browser, stack, collection):
    with (
        Client(stack.url, stack.key) as client,
        run_http_server() as shop_server,
        run_http_server() as other_server,
        browser.new_page() as page,
    ):
        client.create(collection, **FAST_OPTIONS)
        items = [
            Item(create_image(index), str(index), metadata={"product_id": title, "title": title})
            for index, title in enumerate(TITLES * 2)
        ]
        client.add(collection, items)
        key = client.keys.create(
            "search",
            collection=collection,
            origins=f"http://127.0.0.1:{shop_server.server_port}",
            filter={"title": {"not": "Draft"}},
            fields=["product_id", "title"],
            requests_per_minute=3,
        )
        html = EXAMPLE_PATH.read_text()
        for name, value in {"SERVER_URL": stack.url, "COLLECTION": collection, "SEARCH_KEY": key.secret}.items():
            html, count = re.subn(f'const {name} = ".*"', f'const {name} = "{value}"', html)
            assert count == 1
        response = ScriptedResponse(html.encode(), headers={"Content-Type": "text/html"})
        status, titles = page.get_by_role("status"), page.locator("li span")

        page.goto(other_server.add_route("/?product=Cup", response))
        expect(status).to_contain_text("The search failed")
        page.goto(shop_server.add_route("/?product=Cup", response))
        expect(status).to_have_text("Similar products")
        assert sorted(titles.all_inner_texts()) == ["<b>Mug</b>", "Plate"]

        photo = {"name": "photo.png", "mimeType": "image/png", "buffer": create_image(2)}
        page.get_by_label("Shop this photo").set_input_files(photo)
        expect(status).to_have_text("Products like your photo")
        expect(titles.first).to_have_text("Plate")
        expect(page.locator("img").first).to_have_js_property("naturalWidth", 64)

        page.get_by_role("button", name="More like this").first.click()
        expect(status).to_have_text("More like Plate")
        assert sorted(titles.all_inner_texts()) == ["<b>Mug</b>", "Cup"]

        page.get_by_role("button", name="More like this").first.click()
        expect(status).to_contain_text(re.compile(r"Try again in \d+ seconds"))
        client.drop(collection)
