"""The main workflow in the Firefox of conda-forge, through Selenium. Playwright cannot drive an unmodified Firefox."""

import pytest
from selenium.common import WebDriverException
from selenium.webdriver import ActionChains, Firefox, FirefoxOptions, FirefoxService
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

TIMEOUT_S = 60
# Runs in the page. A file picker cannot be driven, so `send_keys` sets the files of its input instead.
SETUP_SCRIPT = """
HTMLInputElement.prototype.click = () => {};
document.documentElement.dataset.errors = "";
for (const type of ["error", "unhandledrejection"])
  addEventListener(type, (event) => (document.documentElement.dataset.errors += event.message ?? event.reason));
"""


class FirefoxSession:
    """Finds the visible elements of the page by XPath, and waits for them."""

    def __init__(self, driver):
        self.driver, self._wait = driver, WebDriverWait(driver, TIMEOUT_S, 0.2, [WebDriverException])

    def list_visible(self, xpath):
        return [element for element in self.driver.find_elements(By.XPATH, xpath) if element.is_displayed()]

    def wait_for(self, xpath):
        """Return the last visible element that matches `xpath`, which is in the topmost dialog if one has it."""
        return self._wait.until(lambda _: self.list_visible(xpath), xpath)[-1]

    def expect_heading(self, text):
        self.wait_for(f"//*[self::h1 or self::h2][normalize-space()='{text}']")

    def click_control(self, name):
        """Click the last button or link named `name`. It need not be opaque, because some appear on hover."""
        conditions = f"[@aria-label='{name}' or normalize-space()='{name}'][not(ancestor::*[@hidden])]"
        xpath = f"(//*[self::a or self::button]{conditions})[last()]"
        self._wait.until(lambda driver: driver.find_element(By.XPATH, xpath).click() or True, name)


@pytest.fixture
def firefox(program):
    options = FirefoxOptions()
    options.binary_location = str(program("firefox", "FirefoxApp/firefox"))
    options.add_argument("-headless")
    service = FirefoxService(str(program("geckodriver", "geckodriver")))
    # geckodriver answers this request with 405, and Selenium leaks the response. The process is terminated anyway.
    service.send_remote_shutdown_command = lambda: None
    with Firefox(options, service) as driver:
        driver.set_window_size(1280, 900)
        yield FirefoxSession(driver)


@pytest.mark.soak
def test_workflow_from_sign_in_code_through_search_to_deletion(firefox, stack, collection, photos, tmp_path):
    files = {f"{name}.jpg": photos[name] for name in ["astronaut", "chelsea", "coffee", "rocket"]}
    files["duplicate.jpg"] = photos["coffee"]
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    driver = firefox.driver
    # With only one collection, the page would open it.
    for suffix in "ab":
        stack.http.put(f"/v1/collections/{collection}-{suffix}", json={"descriptors": ["wavelet"]}).raise_for_status()
    driver.get(f"{stack.url}/#code={stack.http.post('/v1/sign-in-codes').json()['code']}")
    firefox.expect_heading("Collections")
    driver.execute_script(SETUP_SCRIPT)
    firefox.click_control("New collection")
    firefox.wait_for("//input[@name='name']").send_keys(collection)
    firefox.click_control("Create")
    firefox.expect_heading("No images yet")
    firefox.click_control("Add pictures")
    driver.find_element(By.XPATH, "//input[@type='file']").send_keys("\n".join(str(tmp_path / name) for name in files))
    firefox.expect_heading(f"Added 5 images to {collection}")
    firefox.click_control("Dismiss")

    firefox.click_control("Search by astronaut.jpg")
    firefox.wait_for("//*[@aria-label='Results']/li[4]")
    editor = firefox.wait_for("//*[contains(@class, 'editable')]")
    ActionChains(driver).move_to_element_with_offset(editor, -40, -40).click_and_hold().move_by_offset(
        80, 80
    ).release().perform()
    assert "box=" in driver.current_url
    firefox.click_control("Mark rocket.jpg as right")
    firefox.expect_heading("3 results, refined by 1 mark")
    firefox.click_control("Mark chelsea.jpg as wrong")
    firefox.expect_heading("2 results, refined by 2 marks")
    driver.back()
    firefox.expect_heading("3 results, refined by 1 mark")

    firefox.click_control("Duplicates")
    firefox.click_control("Find duplicates")
    firefox.expect_heading("Identical files")
    firefox.click_control("Delete 1 spare copy")
    firefox.wait_for("//dialog//button[contains(@class, 'danger')]").click()
    firefox.expect_heading("No duplicates")

    firefox.click_control("Images")
    firefox.click_control("Details of rocket.jpg")
    firefox.click_control("Delete")
    firefox.wait_for("//dialog//button[contains(@class, 'danger')]").click()
    firefox.expect_heading("3 images")
    assert stack.wait_until_indexed(collection)["ready"] == 3
    assert driver.execute_script("return document.documentElement.dataset.errors") == ""
