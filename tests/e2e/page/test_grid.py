"""The virtualized image grid."""

import pytest
from playwright.sync_api import expect

from tests.support.long_list import SCROLL_TO_END_SCRIPT, mock_image_list


@pytest.mark.parametrize("image_count", [5000, pytest.param(100_000, marks=pytest.mark.soak)])
def test_virtual_grid_bounds_tile_count_and_restores_scroll_position(session, stack, sample_collection, image_count):
    image = stack.http.get(f"/v1/collections/{sample_collection}/images/chelsea.jpg").json()
    mock_image_list(session.page, [image], image_count)
    session.open_route(collection=sample_collection)
    session.page.evaluate(SCROLL_TO_END_SCRIPT, image_count)
    session.press_keys("ArrowDown", "End")
    last_link = session.get_link(f"Search by {image_count - 1:06}")
    expect(last_link).to_be_in_viewport()
    assert session.tiles.count() < 100

    session.page.evaluate("document.querySelector('a.tab:not([aria-current])').click()")
    session.expect_heading("Duplicates")
    session.page.go_back()
    expect(last_link).to_be_in_viewport()
    expect(last_link).to_be_focused()

    session.press_keys("Home")
    session.page.mouse.wheel(0, 50_000)
    expect(session.get_link("Search by 000000")).not_to_be_in_viewport()
    top_image_id = session.page.evaluate("document.elementFromPoint(100, 150).closest('a').title").splitlines()[0]
    session.page.set_viewport_size({"width": 800, "height": 800})
    expect(session.get_link(f"Search by {top_image_id}")).to_be_in_viewport()
