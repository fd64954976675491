"""Code that tries to wear the host out. The limits' own controls are in test_command.py."""

import pytest
from support import marker, peak_memory, processes_with
from support.diode import python, resume

pytestmark = pytest.mark.both_backends(is_long=True)

FLOODS = {
    "denied requests": """
        wire = http.client.HTTPConnection(*ADDRESS)
        for number in range(20_000):
            wire.request("GET", f"/other/{number:01000}")
            assert wire.getresponse().read()
    """,
    "slow requests": """
        slow = [connect(f"PUT /results/{n} HTTP/1.1\\r\\nX: " + "x" * 60_000) for n in range(200)]
        slow += [connect("PUT /results/a HTTP/1.1\\r\\nContent-Length: 99\\r\\n\\r\\nx") for _ in range(200)]
    """,
    "slow readers": """
        put("results/big", bytes(50 << 20))
        slow = [connect("GET /results/big HTTP/1.1\\r\\n\\r\\n") for _ in range(100)]
    """,
    "oversized requests": """
        for head in ["GET /results/", "GET /results/a HTTP/1.1\\r\\nX: ",
                     "POST /results?delete HTTP/1.1\\r\\nContent-Length: 999999999\\r\\n\\r\\n<Delete>",
                     "PUT /results/a HTTP/1.1\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n1;",
                     "PUT /results/a HTTP/1.1\\r\\nContent-Length: 999999999\\r\\n"
                     "x-amz-content-sha256: STREAMING-UNSIGNED-PAYLOAD-TRAILER\\r\\n\\r\\n1;"]:
            wire = connect(head)
            try:
                for _ in range(300):
                    wire.sendall(b"x" * (1 << 20))
            except OSError:
                pass
        wire = connect("PUT /results/a HTTP/1.1\\r\\nContent-Length: 9999999999999\\r\\n\\r\\n")
        assert b" 400 " in wire.recv(99)
    """,
    "unfinished uploads and overwrites": """
        wire = http.client.HTTPConnection(*ADDRESS)
        for number in range(5_000):
            for method, query in [("POST", "?uploads"), ("PUT", "")]:
                wire.request(method, "/results/" + "k" * 200 + query, headers={"x-amz-meta-a": "x" * 1000})
                wire.getresponse().read()
    """,
}
CONNECT = """
        import socket
        def connect(text):
            wire = socket.create_connection(ADDRESS, 60)
            wire.sendall(text.encode())
            return wire
"""


@pytest.mark.parametrize("flood", FLOODS)
def test_the_gateway_stays_small_and_goes_on_answering(diode, flood):
    code = f"\n        pause(){CONNECT}{FLOODS[flood]}\n        put('results/after'); pause()"
    with diode.paused("--out=results", "--hold", code=code) as run:
        before = peak_memory(run.pid)
        print(file=run.stdin, flush=True)
        assert run.stdout.readline() == "paused\n", run.communicate()
        assert peak_memory(run.pid) - before < 100 << 20
        resume(run)
    denied = diode.receipt["denied_requests"]
    assert flood != "denied requests" or (denied["count"], len(denied["requests"])) == (20_000, 100)
    assert "s3://results/after" in [output["url"] for output in diode.receipt["outputs"]]


@pytest.mark.parametrize(
    ("flag", "bomb"),
    [
        ("--max-processes=40", "while True:\n    try: os.fork()\n    except OSError: pass"),
        ("--max-memory=100MiB", "held = []\nwhile len(held) < 2000: held.append(b'x' * (1 << 20))\npause()"),
    ],
)
def test_a_bomb_ends_its_own_run_and_leaves_no_process(anyone, flag, bomb):
    note = marker()
    with anyone.start("run", flag, "--timeout=60s", "--", *python(f"{bomb}  # {note}")) as run:
        assert run.wait(120) == 137 and flag.partition("=")[0] in run.stderr.read()
    assert processes_with(note) == []
