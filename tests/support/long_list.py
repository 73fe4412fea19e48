"""A mock of the image list endpoint, for testing long lists without indexing them."""

import re
from urllib.parse import parse_qs, urlsplit

SCROLL_TO_END_SCRIPT = """async (imageCount) => {
    while (!document.querySelector(`[data-index="${imageCount - 1}"]`)) {
        scrollTo(0, document.documentElement.scrollHeight);
        await new Promise(requestAnimationFrame);
    }
}"""


def mock_image_list(page, images, image_count):
    """Fulfill the list requests of `page` with `image_count` records that repeat `images` under numeric ids."""

    def fulfill_page(route):
        query = parse_qs(urlsplit(route.request.url).query)
        start_index = int(query.get("after", [-1])[0]) + 1
        end_index = min(start_index + int(query["limit"][0]), image_count)
        items = [{**images[index % len(images)], "id": f"{index:06}"} for index in range(start_index, end_index)]
        route.fulfill(json={"images": items, "next": items[-1]["id"] if end_index < image_count else None})

    page.route(re.compile(r"/images\?"), fulfill_page)
