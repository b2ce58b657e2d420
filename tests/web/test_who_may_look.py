import re

import pytest
from support.commands import chat
from support.viewer import VIEWS, viewing

import turnlog

ADDRESSES = ["/", "/search?q=private", *(f"/s/s{view}" for view in VIEWS)]


@pytest.fixture
def client(home):
    with turnlog.open(home) as store, viewing(store) as client:
        chat(store, "s", ["private words", turnlog.File(b"<script>1</script>", 'a"\u4f1a.html')])
        yield client


@pytest.mark.parametrize("token", [None, "", "ke", "keyy", "é"])
def test_without_the_token_there_is_no_data(client, token):
    assert "private" in client.get("/").text
    client.cookies.clear()
    client.cookies.set("turnlog-1", "wrong")
    for address in ADDRESSES:
        page = client.get(address, params=None if token is None else {"token": token})
        assert (page.status_code, "private" in page.text) == (403, False)
        assert "set-cookie" not in page.headers


@pytest.mark.parametrize("host", ["other.invalid:1", "127.0.0.1.invalid:1", "127.0.0.1:2", ""])
def test_under_another_name_there_is_no_data_even_with_the_token(client, host):
    for address in ADDRESSES:
        page = client.get(address, params={"token": "key"}, headers={"host": host})
        assert (page.status_code, "private" in page.text) == (403, False)


def test_every_answer_has_the_policy_and_only_reading_is_allowed(client):
    for page in (client.get("/"), client.get("/nowhere"), refused := client.post("/s/s")):
        assert "default-src 'none'" in page.headers["content-security-policy"]
    assert refused.status_code == 405


def test_an_attached_page_is_a_download(client):
    file = client.get(re.search('href="([^"]*)" download', client.get("/s/s").text)[1])
    assert file.content == b"<script>1</script>"
    assert file.headers["content-type"] == "application/octet-stream"
    assert file.headers["content-disposition"].startswith("attachment;")
