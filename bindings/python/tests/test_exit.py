"""A program ends cleanly, whatever its daemon threads and its forked children hold."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import weft

PATIENCE = 60

# The exit goes on for longer than a thread waits at a time, so that each comes back for the GIL.
PRELUDE = """
import os, socket, sys, threading, time, weft

class SlowToEnd:
    def __del__(self, sleep=time.sleep):
        sleep(0.3)

sys.modules["slow_to_end"] = SlowToEnd()

def in_daemon(call):
    started = threading.Event()
    def repeat():
        started.set()
        while True:
            call()
    threading.Thread(target=repeat, daemon=True).start()
    started.wait()

a = weft.Agent("a", linger=0.05, ucx={"TLS": "tcp"})
local = a.blocks(a.register(bytearray(b"x" * 4096)))
"""


def expect_clean_exit(program: str, *arguments: object) -> None:
    text = PRELUDE + textwrap.dedent(program)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", text, *map(str, arguments)]
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("AWS_") and not name.lower().endswith("_proxy")
    }
    environment |= {"AWS_CONFIG_FILE": os.devnull, "AWS_SHARED_CREDENTIALS_FILE": os.devnull}
    ended = subprocess.run(command, capture_output=True, timeout=PATIENCE, env=environment)
    assert (ended.returncode, ended.stderr) == (0, b"")


@pytest.mark.parametrize(
    "call",
    [
        "a.notifications(None)",
        "a.notifications(0.001)",
        "stuck.wait()",
        "stuck.poll()",
        "a.progress()",
        "a.explain('b')",
        "connect()",
        "a.register(bytearray(8)).deregister()",
        "weft.Agent('c').close()",
        "local[(time.sleep(0.01) or 0 for _ in range(5))]",
    ],
)
def test_a_daemon_thread_may_be_in_any_call(call: str) -> None:
    expect_clean_exit(f"""
        b = weft.Agent("b", progress_thread=False, linger=0.05, ucx={{"TLS": "tcp"}})
        b.register(bytearray(4096))
        stuck = a.write(local, a.blocks(a.regions(a.add_peer(b.metadata()))))
        silent = socket.create_server(("127.0.0.1", 0))
        def connect():
            try:
                a.connect(*silent.getsockname(), timeout=0.05)
            except weft.TimedOutError:
                pass
        in_daemon(lambda: {call})
    """)


def test_an_agent_that_a_daemon_thread_holds_is_closed(a: weft.Agent, tmp_path: Path) -> None:
    """Closing is what lets a long queue of notifications leave."""
    (tmp_path / "peer").write_bytes(a.metadata())
    program = """
        child = weft.Agent("child", progress_thread=False)
        child.add_peer(open(sys.argv[1], "rb").read())
        in_daemon(lambda held=child: time.sleep(60))
        for _ in range(200):
            child.notify("a", bytes(60000))
    """
    expect_clean_exit(program, tmp_path / "peer")
    count = 0
    while count < 200 and (arrived := a.notifications(PATIENCE / 10)):
        count += len(arrived)
    assert count == 200


FORK = """
        a.write(local, a.blocks(store)).wait()
        if (child := os.fork()) == 0:
            try:
                a.write(local, a.blocks(store))
            except weft.ClosedError:
                sys.exit(0)
            sys.exit("the child used its parent's agent")
        assert os.waitpid(child, 0)[1] == 0
        a.write(local, a.blocks(store)).wait()
"""


@pytest.mark.parametrize("engine", ["auto", "threads"])
def test_a_forked_child_may_exit_after_a_file(engine: str, tmp_path: Path) -> None:
    program = """
        a = weft.Agent("a", posix={"engine": sys.argv[1]})
        local = a.blocks(a.register(bytearray(b"x" * 4096)))
        store = a.register_file(sys.argv[2], create=True, length=4096)
    """
    expect_clean_exit(program + FORK, engine, tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == b"x" * 4096


def test_a_forked_child_may_exit_after_an_object() -> None:
    program = """
        import http.server
        class Store(http.server.BaseHTTPRequestHandler):
            def do_PUT(self):
                self.rfile.read(4096)
                self.send_response_only(200)
                self.end_headers()
        server = http.server.HTTPServer(("127.0.0.1", 0), Store)
        in_daemon(server.handle_request)
        url = f"http://127.0.0.1:{server.server_port}"
        a = weft.Agent("a", obj={"endpoint": url, "access_key": "id", "secret_key": "key"})
        local = a.blocks(a.register(bytearray(4096)))
        store = a.register_object("bucket", "key", length=4096)
    """
    expect_clean_exit(program + FORK)
