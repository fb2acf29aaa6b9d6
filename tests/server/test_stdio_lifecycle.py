"""Starting, bad input and stopping, on stdio."""

import asyncio
import json
import os
import re
import subprocess
import sys

import pytest

from support.puppet import Puppet
from support.wire import HANDSHAKE, INFO, LONGEST_WAIT, ONCEWARD, WINDOWS, Program, RpcError, StdioClient, until

LIMIT = 32 * 2**20
HELLO = {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": INFO}
NOISY_HOOK = """
import os
print("imported")
class Hook:
    def before_tool_call(self, call):
        print("called")
        os.write(1, b"raw")
hook = Hook()
"""


def lines(*requests):
    messages = [{"jsonrpc": "2.0", "id": n, "method": m, "params": p} for n, (m, p) in enumerate(requests)]
    return "".join(json.dumps(message) + "\n" for message in messages)


def alive(pid):
    if WINDOWS:
        import win32process

        return pid in win32process.EnumProcesses()
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


async def test_malformed_messages_get_clear_errors_and_the_session_goes_on(tmp_path, wrap):
    puppet = Puppet(tmp_path)
    write = '"method":"tools/call","params":{"name":"change","arguments":{"a":%s}}'
    cases = [
        ("hello", None, -32700, "not valid JSON"),
        ('[{"jsonrpc":"2.0","id":"a","method":"ping"}]', None, -32600, "batches"),
        ('{"id":"b","method":"ping"}', "b", -32600, "jsonrpc"),
        ('{"jsonrpc":"2.0","id":null,"method":"ping"}', None, -32600, "`id`"),
        ('{"jsonrpc":"2.0","id":"c","method":"ping","params":[]}', "c", -32600, "`params`"),
        ('{"jsonrpc":"2.0","id":"d","method":"tools/call","params":{"name":7}}', "d", -32602, "params.name"),
        ('{"jsonrpc":"2.0","id":"e",%s}' % (write % "NaN"), "e", -32700, "NaN"),
        ('{%s,"jsonrpc":"2.0","id":"f"}' % (write % ("[" * 198 + "]" * 198)), "f", -32600, "200 levels"),
        ('{%s,"jsonrpc":"2.0","id":"g"}' % (write % json.dumps("x" * LIMIT)), "g", -32600, "32 MiB"),
    ]
    async with StdioClient(wrap(puppet)) as client:
        for line, request_id, code, words in cases:
            client.process.stdin.write(line.encode() + b"\n")
            [reply] = await until(lambda: client.strays)
            assert (reply["id"], reply["error"]["code"]) == (request_id, code)
            assert words in reply["error"]["message"]
            client.strays.clear()
        assert puppet.calls("change") == []
        assert (await client.call("change", {"a": json.loads("[" * 195 + "]" * 195)})).code == "ok"
        assert "Traceback" not in client.program.log


async def test_a_write_whose_result_is_past_the_limits_is_still_done(tmp_path, wrap):
    puppet = Puppet(tmp_path)
    async with StdioClient(wrap(puppet)) as client:
        assert len((await client.call("look", {"size": LIMIT - 1000})).text) > LIMIT - 1000
        read = await client.call("look", {"size": LIMIT})
        assert not read.ok
        assert "larger than 32 MiB" in read.text
        for arguments in ({"size": LIMIT}, {"deep": 300}):
            assert [(await client.call("change", arguments)).code for _ in range(2)] == ["ok", "replayed"]
        assert (await client.call("change", {"size": LIMIT, "reply": {"isError": True}})).code == "outcome_unknown"
    assert len(puppet.calls("change")) == 3


@pytest.mark.parametrize(
    "ending", ["end of input", pytest.param("SIGTERM", marks=pytest.mark.windows_lacks("SIGTERM"))]
)
async def test_a_write_in_flight_finishes_and_no_descendant_is_left(tmp_path, wrap, ending):
    puppet = Puppet(tmp_path)
    async with StdioClient(wrap(puppet)) as client:
        family = (await client.call("look", {"do": "spawn"})).value
        writing = client.spawn(client.call("change", {"do": "gate:go", "idempotency_key": "first"}))
        await until(lambda: puppet.calls("change"))
        client.process.stdin.close() if ending == "end of input" else client.process.terminate()
        with pytest.raises(RpcError, match="make the same call"):
            await writing
        puppet.open_gate("go")
        assert await client.process.wait() == 0
        assert client.program.log == ""
    assert not alive(family["pid"])
    assert not alive(family["child"])
    async with StdioClient(wrap(puppet)) as client:
        assert (await client.call("change", {"do": "gate:go", "idempotency_key": "second"})).code == "replayed"


async def test_no_descendant_outlives_a_killed_proxy(tmp_path, wrap):
    async with StdioClient(wrap(Puppet(tmp_path, "stubborn"))) as client:
        family = (await client.call("look", {"do": "spawn"})).value
        await client.kill()
    async with asyncio.timeout(LONGEST_WAIT):
        while alive(family["pid"]) or alive(family["child"]):
            await asyncio.sleep(0.5)


def noting_each_start(record, command):
    """A command that adds its pid and its `ONCEWARD_` variables to a file, and then runs another."""
    note = "print(os.getpid(), *[n for n in os.environ if n.startswith('ONCEWARD_')], file=open(sys.argv[1], 'a'))"
    return [
        sys.executable,
        "-Sc",
        f"import os, subprocess, sys; {note}; subprocess.run(sys.argv[2:])",
        record,
        *command,
    ]


async def test_wrap_runs_one_copy_of_its_server_and_another_when_that_has_ended(tmp_path):
    puppet, starts = Puppet(tmp_path), tmp_path / "starts"
    command = [*ONCEWARD, "wrap", "puppet", "--", *noting_each_start(starts, puppet.command)]
    async with StdioClient(command, env=os.environ | {"ONCEWARD_STORE": str(tmp_path / "ledger.db")}) as client:
        assert (await client.call("change", {"n": 1})).code == "ok"
        assert len(starts.read_text().split()) == 1
        await client.call("look", {"do": "exit"})
        assert (await client.call("change", {"n": 2})).code == "ok"
    assert len(set(starts.read_text().split())) == 2
    assert len(puppet.calls("change")) == 2


@pytest.mark.windows_lacks("servers that outlive their parent")
async def test_wrap_starts_its_server_before_the_proxy_loads_and_ends_it_if_the_proxy_fails(tmp_path):
    puppet, starts = Puppet(tmp_path, "stubborn"), tmp_path / "starts"
    without_pydantic = [sys.executable, "-c", "import sys; sys.modules['pydantic'] = None; import onceward.__main__"]
    async with Program(
        [*without_pydantic, "wrap", "puppet", "--", *noting_each_start(starts, puppet.command)]
    ) as proxy:
        pid = int(await until(lambda: starts.exists() and starts.read_text()))
        assert await proxy.process.wait() == 1
    await until(lambda: not alive(pid))
    assert puppet.received() == []


@pytest.mark.parametrize("option", ["--timeout=0s", "--reply-within=soon", "--config=missing.yaml"])
def test_wrap_starts_nothing_when_an_option_is_wrong(tmp_path, option):
    command = [*ONCEWARD, "wrap", "puppet", option, "--", sys.executable, "-Sc", "print('ran', file=open(2, 'w'))"]
    done = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "ran" not in done.stderr.split()


@pytest.mark.parametrize("source", ["file", "pipe"])
def test_a_script_of_requests_is_answered_and_a_hook_cannot_print_among_the_answers(tmp_path, serve, source):
    (tmp_path / "noisy.py").write_text(NOISY_HOOK)
    script = tmp_path / "script"
    script.write_text(lines(("initialize", HELLO), ("tools/call", {"name": "change"})))
    command = serve(servers={"puppet": Puppet(tmp_path).config}, hooks=["noisy:hook"])
    with script.open() as file:
        given = {"stdin": file} if source == "file" else {"input": file.read()}
        done = subprocess.run(command, **given, capture_output=True, text=True, cwd=tmp_path)
    replies = {reply["id"]: reply["result"] for reply in map(json.loads, done.stdout.splitlines())}
    assert replies[1]["_meta"]["onceward/step"]["code"] == "ok"
    assert all(word in done.stderr for word in ("imported", "called", "raw"))


@pytest.mark.windows_lacks("pty")
def test_a_person_can_type_at_it_in_a_terminal(tmp_path, wrap):
    keyboard, terminal = os.openpty()
    with subprocess.Popen(wrap(Puppet(tmp_path)), stdin=terminal, stdout=subprocess.PIPE) as proxy:
        os.write(keyboard, lines(("initialize", HELLO)).encode())
        assert json.loads(proxy.stdout.readline())["result"]["serverInfo"]["name"] == "puppet"
        os.write(keyboard, b"\x04")
    assert proxy.returncode == 0
    assert os.get_blocking(terminal)
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["desk", "--", "no-such-command"], "desk cannot start: the command `no-such-command` was not found"),
        (["desk", "--", sys.executable, "-c", "exit(1)"], "desk exited with status 1"),
        (["desk"], "give the server's command after `--`"),
        (["--", "npx", "server"], "give the server a NAME before `--`"),
        (["my desk", "--", "true"], "`my desk` cannot be the NAME"),
    ],
)
async def test_a_server_that_cannot_work_is_one_clear_message(tmp_path, words, message):
    async with StdioClient([*ONCEWARD, "wrap", "--store", tmp_path / "ledger.db", *words], greet=False) as client:
        with pytest.raises((RpcError, ConnectionError)):
            await client.greet()
        assert await client.process.wait() == 1
        [line] = client.program.log.splitlines()
        assert message in line


async def test_a_contract_that_nearly_names_a_tool_stops_the_proxy_before_any_write(tmp_path, serve):
    puppet = Puppet(tmp_path)
    command = serve(servers={"puppet": puppet.config}, tools={"chaange": {"approval": "required"}})
    async with StdioClient(command, greet=False) as client:
        client.process.stdin.write(lines(("initialize", HELLO), ("tools/call", {"name": "change"})).encode())
        assert await client.process.wait() == 1
        assert client.program.log.count("\n") == 1
        assert "did you mean `change`?" in client.program.log
    assert puppet.calls("change") == []


async def test_a_plain_proxy_loads_nothing_for_the_features_that_it_does_not_use(world):
    """Each of these takes megabytes."""
    async with Program([*world.command(), "--http", "127.0.0.1:0"], env=os.environ | {"PYTHONVERBOSE": "1"}) as proxy:
        await until(lambda: "the console opens once" in proxy.log)
        loaded = set(re.findall(r"(?m)^import '(\w+)", proxy.log))
    assert "mcp_types" in loaded
    assert not loaded & {"jinja2", "jwt", "mcp", "prometheus_client", "psycopg", "regex", "rich"}


async def test_a_server_that_cannot_start_is_reported_though_the_client_says_nothing(world):
    server = [sys.executable, "-c", "exit(3)"]
    async with Program([*ONCEWARD, "wrap", "desk", "--store", world.ledger, "--", *server]) as proxy:
        assert await asyncio.wait_for(proxy.process.wait(), 25) == 1
        assert "desk exited with status 3" in proxy.log
