"""Hugging Face ids, through the real client and a server on the loopback interface."""

import hashlib
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np
import pytest
from safetensors.numpy import save_file

from moecomm._model.sources import could_be_hub_id
from tests.moecomm.files_support import INDEX, save_checkpoint, tensor_name

OLD, NEW = "a" * 40, "b" * 40
PROGRAM = """
import sys
from moecomm._errors import InputError
from moecomm._model.loading import load_model, load_weights
try:
    model = load_model(sys.argv[1])
    weights = load_weights(sys.argv[1], model, layer=1)
    print(weights.expert(3)[1].tobytes().hex() if weights else model.unsupported)
except InputError as error:
    print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        revision, _, name = self.path.removeprefix("/acme/tiny/resolve/").rpartition("/")
        commit = self.server.refs.get(unquote(revision), revision)
        known, folder = self.path.startswith("/acme/tiny/resolve/"), self.server.commits.get(commit)
        file = folder and folder / name
        found = known and folder and file.is_file()
        body = file.read_bytes() if found else b""
        if span := self.headers["Range"]:
            first, last = map(int, span.removeprefix("bytes=").split("-"))
            body = body[first : last + 1]
        self.send_response((206 if span else 200) if found else 404)
        if not found:
            self.send_header(
                "X-Error-Code", f"{'Entry' if folder else 'Revision' if known else 'Repo'}NotFound"
            )
        if folder:
            self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET" and found:
            if not span:
                self.server.downloads.append(file.name)
                self.server.refs |= self.server.pushed
            self.wfile.write(body)

    def do_GET(self):
        self.do_HEAD()


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commits, server.refs, server.downloads = {OLD: tmp_path}, {"main": OLD}, []
        server.pushed = {}  # how the branches move once a file has been downloaded
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def dead_port():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        yield unanswered.getsockname()[1]


def load(source, port, folder, program=PROGRAM):
    """Load in a new process, since the client reads its settings on import."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HUGGING"))}
    env |= {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(folder / "cache")}
    env |= {"no_proxy": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    command = [sys.executable, "-c", program, source]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    (line,) = done.stdout.splitlines()
    return line


@pytest.mark.parametrize(
    ("sharded", "needed"),
    [(False, ["model.safetensors"]), (True, [INDEX, *(f"shard-{i}.safetensors" for i in "345")])],
)
def test_downloads_only_the_layer_and_then_works_offline(hub, dead_port, tmp_path, sharded, needed):
    down = save_checkpoint(tmp_path, sharded=sharded)[tensor_name(1, "output_linear")]
    assert load("acme/tiny", hub.server_port, tmp_path) == down[3].tobytes().hex()
    assert hub.downloads == ["config.json", *needed]
    assert load("acme/tiny", dead_port, tmp_path) == down[3].tobytes().hex()


@pytest.fixture
def downs(hub, tmp_path):
    """Gives the hub two commits with different weights, and returns what each should read as."""
    found = {}
    for commit, dtype in ((OLD, np.float32), (NEW, np.float16)):
        folder = hub.commits[commit] = tmp_path / commit
        folder.mkdir()
        tensors = save_checkpoint(folder, sharded=True, dtype=dtype)
        found[commit] = tensors[tensor_name(1, "output_linear")][3].tobytes().hex()
    return found


def test_a_push_during_the_download_mixes_nothing(hub, downs, dead_port, tmp_path):
    hub.pushed = {"main": NEW}
    assert load("acme/tiny", hub.server_port, tmp_path) == downs[OLD]
    assert load("acme/tiny", dead_port, tmp_path) == downs[OLD]


def test_a_model_takes_its_commit_to_a_process_with_another_cache(hub, downs, tmp_path):
    start = "import pickle, sys, moecomm; "
    dump = "print(pickle.dumps(moecomm.load_model(sys.argv[1])).hex())"
    sent = load("acme/tiny", hub.server_port, tmp_path, start + dump)
    hub.refs["main"] = NEW
    read = (
        "model = pickle.loads(bytes.fromhex(sys.argv[1])); "
        "print(moecomm.load_weights('acme/tiny', model, layer=1).expert(3)[1].tobytes().hex())"
    )
    assert load(sent, hub.server_port, tmp_path / "other", start + read) == downs[OLD]


@pytest.mark.parametrize("revision", ["v2.0", "refs/pr/1", NEW])
def test_a_revision_can_be_named(hub, downs, dead_port, tmp_path, revision):
    hub.refs |= {"v2.0": NEW, "refs/pr/1": NEW}
    assert load(f"acme/tiny@{revision}", hub.server_port, tmp_path) == downs[NEW]
    assert load(f"acme/tiny@{revision}", dead_port, tmp_path) == downs[NEW]


def test_unknown_revision(hub, tmp_path):
    assert "has no revision 'v9'" in load("acme/tiny@v9", hub.server_port, tmp_path)


def test_an_unknown_layout_is_seen_without_its_weights(hub, tmp_path):
    save_checkpoint(tmp_path)
    save_file({"other": np.zeros(1)}, tmp_path / "model.safetensors")
    assert "unknown layout" in load("acme/tiny", hub.server_port, tmp_path)
    assert hub.downloads == ["config.json"]


def test_unknown_id(hub, tmp_path):
    assert "offers no such model" in load("acme/other", hub.server_port, tmp_path)


def test_unreachable_hub(dead_port, tmp_path):
    assert "cannot be reached" in load("acme/tiny", dead_port, tmp_path)


def test_a_mistyped_path_does_not_need_the_hub(dead_port, tmp_path):
    assert "does not exist; pass a preset" in load("./acme/tiny", dead_port, tmp_path)


@pytest.mark.parametrize(
    "text", ["", "granite", "/a", "./a", "../a", "~/a", "a/", "a/b/c", "a b/c", "a/config.json"]
)
def test_paths_are_not_ids(text):
    assert not could_be_hub_id(text)


@pytest.mark.parametrize("revision", ["", "../a", "a/../b", "/a", "a b", "a@b", "a/config.json"])
def test_a_revision_is_not_a_path(revision):
    assert not could_be_hub_id(f"a/b@{revision}")
