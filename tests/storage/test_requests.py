"""Single requests, against servers on loopback."""

import sys

import fsspec
import pytest

from fastio.errors import MissingDependencyError, OutageError
from fastio.storage import remote
from fastio.storage.remote import buckets, transport
from tests.storage.object_server import ObjectServer

CONTENT = b"".join(b"line %d\n" % number for number in range(1000))
NAME = "hub/o/n/a.bin"


@pytest.fixture
def url(server):
    (server.root / NAME).parent.mkdir(parents=True)
    (server.root / NAME).write_bytes(CONTENT)
    return f"{server.url}/{NAME}"


@pytest.mark.parametrize("folder", ["s3://hub/o/n", "gs://hub/o/n", "hf://datasets/o/n@v1"])
def test_listings_and_answers_agree_on_a_version(url, folder):
    [(name, listed)] = remote.list_folder(folder, recursive=True).items()
    assert (name, listed.size_bytes) == ("a.bin", len(CONTENT))
    assert remote.read(f"{folder}/a.bin") == (CONTENT, listed)
    assert remote.read(f"{folder}/a.bin", (8000, 9999)) == (CONTENT[8000:], listed)
    assert remote.state_of(f"{folder}/a.bin") == listed
    assert remote.list_folder(f"{folder}/a.bin", recursive=True) == {}


@pytest.mark.parametrize("fault", ["stall", "stall midway", "reset", 429, 408, 502])
@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_a_passing_fault_costs_one_more_request(server, url, monkeypatch, fault, scheme):
    monkeypatch.setattr(transport, "READ_SECONDS", 0.3 if "stall" in str(fault) else 30)
    server.failures[NAME] = [fault]
    assert remote.read(url if scheme == "http" else f"s3://{NAME}")[0] == CONTENT
    assert not server.failures[NAME] and server.downloads >= 2


def test_a_stalled_server_is_given_up(server, url, monkeypatch):
    monkeypatch.setattr(transport, "READ_SECONDS", 0.1)
    server.failures[NAME] = ["stall"] * 9
    monkeypatch.setenv("FASTIO_MAX_OUTAGE_SECONDS", "0.2")
    with pytest.raises(OutageError, match=r"a\.bin: no answer for 0\.1 s, for 0\.2 s\. To wait"):
        remote.read(url)


def test_a_download_that_breaks_off_starts_its_file_again(server, url, tmp_path):
    server.failures[NAME] = ["reset"]
    with open(tmp_path / "copy", "wb") as file:
        remote.download(url, file)
    assert (tmp_path / "copy").read_bytes() == CONTENT


def test_a_bucket_in_another_region(server, url):
    server.region = "eu-west-1"
    assert remote.read(f"s3://{NAME}")[0] == CONTENT
    assert list(remote.list_folder("s3://hub/o", recursive=True)) == ["n/a.bin"]
    assert server.requests.total() == 3


def test_a_redirect_that_leads_nowhere_is_not_the_object(server, url):
    server.failures[NAME] = [301]
    with pytest.raises(remote.RemoteError, match="301"):
        remote.read(url)


def test_a_signed_url_is_sent_as_it_is_and_not_shown(server, url):
    target = "/hub%2Fo/n/a.bin?Credential=key%2F2026%2Fs3&Signature=a%2Bb+c%3D"
    assert remote.read(server.url + target)[0] == CONTENT
    assert server.targets == [target]
    assert remote.shown("https://ann:secret@host/a.wav?Signature=x") == "https://host/a.wav"


def test_a_server_without_ranges_is_not_taken_at_its_word(server, url):
    server.has_ranges = False
    with pytest.raises(remote.NoRangesError):
        remote.read(url, (10, 20))


def test_a_proxy_is_used(server, url, monkeypatch):
    with ObjectServer(server.root).running() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert remote.read(url)[0] == CONTENT
        assert (proxy.downloads, server.downloads) == (1, 0)
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setenv("FASTIO_MAX_OUTAGE_SECONDS", "0")
        with pytest.raises(OutageError, match="Tunnel connection failed"):
            remote.read(url.replace("http:", "https:"))
        assert "CONNECT" in {method for method, _ in proxy.requests}


def test_tokens_are_sent(server, url, monkeypatch):
    import google.auth
    from google.oauth2.credentials import Credentials

    server.token = "dummy"
    assert remote.read("hf://datasets/o/n/a.bin")[0] == CONTENT
    monkeypatch.setattr(buckets, "_GOOGLE_ENDPOINT", server.url)
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.setattr(google.auth, "default", lambda scopes: (Credentials("made-up"), None))
    assert remote.read(f"gs://{NAME}")[0] == CONTENT
    assert server.authorization == "Bearer made-up"


def test_fsspecs_settings_hold(server, url, monkeypatch):
    with ObjectServer(server.root).running() as private:
        settings = {"endpoint_url": private.url, "key": "mine", "secret": "dummy"}
        monkeypatch.setitem(fsspec.config.conf, "s3", settings)
        assert remote.read(f"s3://{NAME}")[0] == CONTENT
        assert "Credential=mine/" in private.authorization and not server.requests


def test_a_missing_package_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "google.auth", None)
    with pytest.raises(MissingDependencyError, match="pip install google-auth"):
        remote.read("gs://bucket/a")
