"""The filter dialog, its chips, and facets."""

import json
import uuid

import pytest
from playwright.sync_api import expect

from tests.support.exif import create_photo
from tests.support.images import FAST_OPTIONS

METADATA_BY_ID = {
    "a": {"brand": "acme", "tags": ["x", "y"], "price": 19.9, "taken": "2024-02-15T23:30:00Z", "code": 2024},
    "b": {"brand": "bolt", "tags": ["x"], "price": 1299.5, "taken": "2024-02-29T08:00:00Z", "code": "2024"},
    "c": {"brand": "core", "tags": ["y"], "price": 2500, "taken": "2024-12-31T23:59:59Z", "code": "2024-06-01"},
    "d": {"brand": "acme ", "tags": [], "price": 5, "taken": "2023-02-15", "code": "03/04/2024", "sizes": [38, 44]},
}


@pytest.fixture(scope="module")
def catalog(stack):
    """The name of a collection with the images of `METADATA_BY_ID`, and the image `example`, which has no metadata."""
    name = f"filters-{uuid.uuid4().hex[:6]}"
    files = {
        image_id: create_photo(seed, f"{metadata['taken'][:10].replace('-', ':')} 23:30:00")
        for seed, (image_id, metadata) in enumerate(METADATA_BY_ID.items())
    }
    stack.index_images(name, files | {"example": create_photo(9, "2020:01:01 00:00:00")}, **FAST_OPTIONS)
    for image_id, metadata in METADATA_BY_ID.items():
        stack.http.patch(f"/v1/collections/{name}/images/{image_id}", json={"metadata": metadata}).raise_for_status()
    return name


@pytest.fixture
def search_session(session, catalog):
    with session.expect_search():
        session.open_route(collection=catalog, id="example")
    return session


def fill_condition(session, field, comparison, text):
    """Fill the open filter dialog. `field` is a metadata field, or the label of a file field if it is capitalized."""
    session.dialog.get_by_label("Filter by").select_option(field if field[0].isupper() else "Metadata")
    if not field[0].isupper():
        session.dialog.get_by_label("Metadata field").fill(field)
    session.dialog.get_by_label("Comparison").select_option(comparison)
    session.dialog.locator("input[list=filter-values]").fill(text)


def click_and_list_ids(session, button_name):
    """Click the button `button_name`, and return the sorted result ids of the search as one string."""
    with session.expect_search():
        session.get_button(button_name).click()
    return "".join(sorted(session.ids))


def add_condition(session, field, comparison, text):
    session.get_button("Filter").click()
    fill_condition(session, field, comparison, text)
    return click_and_list_ids(session, "Apply")


def test_conditions_on_one_field_all_hold_and_are_edited_and_removed_separately(search_session):
    session = search_session
    assert add_condition(session, "brand", "is not", "acme") == "bcd"
    assert add_condition(session, "brand", "is not", "bolt") == "cd"
    session.get_button("Edit the filter brand is not acme").click()
    expect(session.dialog.get_by_label("Comparison")).to_have_value("is not")
    expect(session.dialog.get_by_label("Value")).to_have_value("acme")
    session.dialog.get_by_label("Value").fill("core")
    assert click_and_list_ids(session, "Apply") == "ad"
    assert click_and_list_ids(session, "Remove the filter brand is not bolt") == "abd"
    assert add_condition(session, "tags", "is", "x") == "ab"
    assert add_condition(session, "tags", "is", "y") == "a"


def test_id_prefix_and_bounds_compose_with_json_filter(session, catalog):
    with session.expect_search():
        session.open_route(collection=catalog, id="example", filter='{"$id": {"in": ["c", "d"]}}')
    session.get_button("Filter").click()
    session.dialog.get_by_label("Id starts with").fill(" d ")
    assert click_and_list_ids(session, "Apply") == "d"
    assert click_and_list_ids(session, "Remove the filter id starts with d") == "cd"
    assert add_condition(session, "sizes", "is at least", "40") == "d"
    assert add_condition(session, "sizes", "is at most", "42") == ""
    assert click_and_list_ids(session, "Remove the filter sizes ≥ 40") == "d"


def test_typed_numbers_dates_and_text_select_expected_images(search_session):
    session = search_session
    for field, comparison, text, expected_ids, expected_chip in [
        ("taken", "is", "2024-02-15", "a", "taken is 2024-02-15"),
        ("taken", "is", "15/02/2024", "a", "taken is 2024-02-15"),
        ("taken", "is not", "2024-02", "cd", "taken is not 2024-02"),
        ("taken", "is at least", "2024", "abc", "taken ≥ 2024"),
        ("taken", "is at most", "2024", "abcd", "taken ≤ 2024"),
        ("taken", "is one of", "2023, 2024-12", "cd", "taken is one of 2023, 2024-12"),
        ("Date taken", "is after", "2024-02", "c", "date taken > 2024-02"),
        ("code", "is", "2024", "abc", "code is 2024"),
        ("code", "is", '"03/04/2024"', "d", 'code is "03/04/2024"'),
        (" brand ", "is", "acme ", "a", "brand is acme"),
        ("price", "is", "19,90", "a", "price is 19,90"),
        ("price", "is more than", "1.299,50", "c", "price > 1299.5"),
    ]:
        assert add_condition(session, field, comparison, text) == expected_ids, (field, comparison, text)
        assert click_and_list_ids(session, f"Remove the filter {expected_chip}") == "abcd"


def test_invalid_condition_is_refused_in_dialog_and_kept(search_session):
    session, initial_url = search_session, search_session.page.url
    session.get_button("Filter").click()
    for field, comparison, text, expected_message in [
        ("price", "is at least", "1,000", "can mean 1 or 1000"),
        ("price", "is", "cheap", "is not a number"),
        ("taken", "is", "03/04/2024", "can mean 2024-04-03 or 2024-03-04"),
        ("taken", "is at most", "2023-02-29", "is not a date"),
        ("brand", "is", " ", "Type a value"),
        ("$size", "is", "1", "starts with $"),
    ]:
        fill_condition(session, field, comparison, text)
        session.get_button("Apply").click()
        expect(session.dialog.get_by_role("alert")).to_contain_text(expected_message)
        expect(session.dialog.get_by_label("Value")).to_have_value(text)

    invalid_json = '{"price": {"gte": "cheap"}}'
    session.dialog.get_by_text("Edit as JSON").click()
    session.dialog.get_by_label("The whole filter").fill(invalid_json)
    session.get_button("Use this JSON").click()
    expect(session.dialog.get_by_role("alert")).to_contain_text("The range on `price`")
    expect(session.dialog.get_by_label("The whole filter")).to_have_value(invalid_json)
    expect(session.page.locator(".results > li")).to_have_count(4)
    assert session.page.url == initial_url
    session.expect_console_error("422")


def test_random_conditions_survive_combination_and_conversion_to_form_input(search_session):
    failures = search_session.page.evaluate("""async () => {
        const {createClause, InvalidValueError, METADATA_COMPARISONS} = await import("/page/filter/comparisons.js");
        const {combineClauses, formatClause, getFormInput, listClauses} = await import("/page/filter/conditions.js");
        const texts = ["a", "007", "-5", "19,90", "2024", "2024-02", "15.2.2024", "2024-02-15 09:30", "true", '" a"',
            "a, 2024", '"a, b", c', "9007199254740993", "1 000", "__proto__"];
        let state = 1;
        const choose = (values) => values[(state = (state * 48271) % 2147483647) % values.length];
        const serialize = (clauses) => [...new Set(clauses.map((clause) => JSON.stringify(clause)))].sort().join();
        const failures = [];
        for (let index = 0; index < 300; index++) {
            const clauses = [];
            while (clauses.length < 4) {
                const [field, comparison] = [choose(["f", "__proto__"]), choose(METADATA_COMPARISONS)];
                try {
                    clauses.push(createClause({field, comparison, text: choose(texts)}, choose(["any", "number"])));
                } catch (error) {
                    if (!(error instanceof InvalidValueError)) throw error;
                }
            }
            const restored = listClauses(combineClauses(clauses));
            const isMerged = restored.length < new Set(clauses.map((clause) => JSON.stringify(clause))).size;
            if (!isMerged && serialize(restored) !== serialize(clauses)) failures.push(serialize(clauses));
            failures.push(...restored.filter((clause) => !getFormInput(clause)).map(formatClause));
        }
        return [...new Set(failures)];
    }""")
    assert failures == []


def test_facet_values_show_counts_and_toggle_filter(search_session):
    session = search_session
    assert "facets" not in session.query
    click_and_list_ids(session, "tags")
    expect(session.page.get_by_role("group", name="Values of tags").get_by_role("button")).to_have_text(["x 2", "y 2"])
    assert click_and_list_ids(session, "x, 2 results") == "ab"
    assert click_and_list_ids(session, "y, 1 result") == "a"
    expect(session.get_button("y, 1 result")).to_be_focused()
    assert session.get_axe_violations() == []
    assert click_and_list_ids(session, "x, 1 result") == "ac"
    click_and_list_ids(session, "Remove the filter tags is y")

    # A value is matched exactly: `2024` is no year, and the space after `acme` is kept.
    for field, button_name, expected_ids in [("code", "2024, 2 results", "ab"), ("brand", "acme , 1 result", "d")]:
        click_and_list_ids(session, field)
        assert click_and_list_ids(session, button_name) == expected_ids
        assert click_and_list_ids(session, button_name) == "abcd"
    click_and_list_ids(session, "format")
    click_and_list_ids(session, "JPEG, 4 results")
    assert session.query["filter"] == {"$format": "jpeg"}


def test_restricted_key_is_offered_only_its_fields(create_session, stack, catalog):
    key = stack.http.post("/v1/keys", json={"role": "search", "fields": ["brand"]}).raise_for_status().json()
    session = create_session(key=key["secret"])
    with session.expect_search():
        session.open_route(collection=catalog, id="example", filter=json.dumps({"brand": {"not": "bolt"}}))
    expect(session.page.get_by_role("group", name="Narrow by").get_by_role("button")).to_have_text(["brand"])
    session.get_button("Filter").click()
    fill_condition(session, "price", "is", "5")
    session.get_button("Apply").click()
    expect(session.dialog.get_by_role("alert")).to_contain_text("Your key cannot filter by “price”")
