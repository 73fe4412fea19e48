"""The Content Security Policy of the page and the API reference."""

from playwright.sync_api import expect


def test_trusted_types_policy_rejects_html_and_script_strings(session, sample_collection):
    session.open_route(collection=sample_collection)
    expect(session.tiles.first).to_be_visible()
    for sink in ("document.body.innerHTML = '<b>x</b>'", "document.createElement('script').text = 'void 0'"):
        assert (
            session.page.evaluate(f"() => {{ try {{ {sink} }} catch (error) {{ return error.name }} }}") == "TypeError"
        )
    session.expect_console_error("Trusted")


def test_api_reference_calls_api_without_external_requests(session, stack):
    session.page.goto(f"{stack.url}/docs")
    session.get_button("Authorize").click()
    session.page.get_by_label("auth-bearer-value").fill(stack.key)
    session.get_button("Apply credentials").click()
    session.get_button("Close").last.click()
    session.page.get_by_text("List the collections that the key can access").click()
    expect(session.get_button("Try it out")).to_be_visible()
    assert [violation for violation in session.get_axe_violations() if violation[0] in {"serious", "critical"}] == []
    session.get_button("Try it out").click()
    with session.page.expect_response("**/v1/collections") as response_info:
        session.get_button("Execute").click()
    assert response_info.value.ok
