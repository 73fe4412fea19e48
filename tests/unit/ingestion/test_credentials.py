"""URL credentials are removed from text, log lines and problem documents."""

import json
import string
import subprocess
import sys

import pytest
from flask import Flask
from hypothesis import given, settings
from hypothesis import strategies as st

from lookalike.domain.urls import strip_credentials
from lookalike.errors import InvalidError
from lookalike_gateway.error_handlers import create_problem_response

URL = "https://user:hunter2@host.test/a.jpg"
LOGGING_PROGRAM = """
import logging, sys, threading
from lookalike.runtime.logging import configure_logging, log
from lookalike.settings import Settings

def raise_error():
    raise ValueError(url)

url = sys.argv[1]
configure_logging(Settings(), "ingest")
log.info(url, nested={"urls": [url]}, error=ValueError(url), host="http://a:b", email="c@d")
try:
    raise_error()
except ValueError:
    log.exception("failed")
    logging.getLogger("library").exception("fetching %s", url)
thread = threading.Thread(target=raise_error)
thread.start()
thread.join()
raise_error()
"""


@settings(derandomize=True, deadline=None)
@given(
    user=st.sampled_from(["user", "me@example.test", "a%40b", ""]),
    password=st.text(string.ascii_letters + string.digits + "@:%!$&'\"()*+,;= é"),
    location=st.sampled_from(["host.test", "host.test:8080/a@2x.png", "[::1]:80/?to=a@b"]),
    template=st.sampled_from(["{}", "The URL {} failed."]),
)
def test_strip_credentials_removes_any_password(user, password, location, template):
    text = template.format(f"https://{user}:{password}@{location}")
    assert strip_credentials(text) == template.format(f"https://{location}")


@pytest.mark.parametrize("userinfo", ["token", "my user:secret", "user:se/cr?e#t", "user:two words"])
def test_strip_credentials_removes_unescaped_userinfo(userinfo):
    assert strip_credentials(f"http://{userinfo}@host.test/a") == "http://host.test/a"


@pytest.mark.parametrize(
    "text", ["http://host:80/a@2x.png", "http://host/a:b@c", "http://[::1]/a@b", "See http://host or mail a@b", "a:b@c"]
)
def test_strip_credentials_keeps_text_without_credentials(text):
    assert strip_credentials(text) == text


def test_logs_and_tracebacks_omit_credentials():
    command = [sys.executable, "-c", LOGGING_PROGRAM, URL]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "hunter2" not in output
    assert output.count("https://host.test/a.jpg") == 8
    assert json.loads(output.splitlines()[0])["email"] == "c@d"


def test_problem_documents_omit_credentials():
    with Flask(__name__).test_request_context():
        response = create_problem_response(InvalidError(f"There is no image {URL!r}."))
    assert response.json["detail"] == "There is no image 'https://host.test/a.jpg'."
