import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from aalstm_absa.app.data import fetch


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves one pinned file, twitter/a.raw, from the folder `site`."""
    (tmp_path / "site/twitter").mkdir(parents=True)
    (tmp_path / "site/twitter/a.raw").write_bytes(b"pinned")
    site = HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    )
    threading.Thread(target=site.serve_forever, args=[0.01], daemon=True).start()
    url = f"http://127.0.0.1:{site.server_port}"
    source = fetch.Source(f"{url}/twitter/a.raw", hashlib.sha256(b"pinned").hexdigest())
    monkeypatch.setattr(fetch, "sources", lambda: {"twitter/a.raw": source})
    monkeypatch.setenv("AALSTM_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield url
    site.shutdown()
    site.server_close()


def test_a_set_is_downloaded_once(aalstm, server, tmp_path):
    cached = tmp_path / "cache/twitter/a.raw"
    assert aalstm("data", "fetch", "twitter").out == f"{cached}\n"
    assert cached.read_bytes() == b"pinned"
    (tmp_path / "site/twitter/a.raw").unlink()
    assert aalstm("data", "fetch", "twitter").out == f"{cached}\n"
    assert "404" in aalstm("data", "fetch", "twitter", "--to", "other", fails=True).err


def test_a_tilde_is_the_home_folder_and_a_download_is_as_readable_as_any_file(
    aalstm, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AALSTM_DATA", "~/sets")
    cached = tmp_path / "sets/twitter/a.raw"
    assert aalstm("data", "fetch", "twitter").out == f"{cached}\n"
    assert cached.stat().st_mode == (tmp_path / "site/twitter/a.raw").stat().st_mode


def test_a_mirror(aalstm, server, tmp_path):
    (tmp_path / "site/twitter/a.raw").rename(tmp_path / "a.raw")
    (tmp_path / "site/copy/twitter").mkdir(parents=True)
    (tmp_path / "a.raw").rename(tmp_path / "site/copy/twitter/a.raw")
    aalstm("data", "fetch", "twitter", "--mirror", f"{server}/copy/")
    assert (tmp_path / "cache/twitter/a.raw").read_bytes() == b"pinned"


def test_other_bytes_are_not_kept(aalstm, server, tmp_path):
    (tmp_path / "site/twitter/a.raw").write_bytes(b"altered")
    assert "SHA-256" in aalstm("data", "fetch", "twitter", fails=True).err
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_an_edited_copy_is_left_alone(aalstm, server, tmp_path):
    aalstm("data", "fetch", "twitter")
    (tmp_path / "cache/twitter/a.raw").write_bytes(b"edited")
    assert "differs from the pinned file" in aalstm("data", "fetch", "twitter", fails=True).err
    assert (tmp_path / "cache/twitter/a.raw").read_bytes() == b"edited"


def test_the_list_of_sets(aalstm):
    assert {file.split("/")[0] for file in fetch.sources()} == set(fetch.CREDITS)
    assert "Pontiki" in aalstm("data", "fetch").out
    assert "there are semeval14" in aalstm("data", "fetch", "imdb", fails=True).err
