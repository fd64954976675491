"""Runs a command with no network, except that one port of its loopback leads to one of the host's.

one_port.py INSIDE_PORT HOST_PORT COMMAND...
"""

import contextlib
import socket
import subprocess
import sys
import threading

LISTEN_THEN_RUN = """
import os, socket, sys
listener = socket.create_server(("127.0.0.1", int(sys.argv[2])), backlog=256)
with socket.socket(fileno=int(sys.argv[1])) as parent:
    socket.send_fds(parent, [b"x"], [listener.fileno()])
os.execvp(sys.argv[3], sys.argv[3:])
"""


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def relay(listener, port):
    while True:
        inner, outer = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for ends in [(inner, outer), (outer, inner)]:
            threading.Thread(target=copy, args=ends, daemon=True).start()


inside, outside, *command = sys.argv[1:]
ours, theirs = socket.socketpair()
isolated = ["bwrap", "--unshare-net", "--dev-bind", "/", "/", sys.executable, "-c", LISTEN_THEN_RUN]
child = subprocess.Popen([*isolated, str(theirs.fileno()), inside, *command], pass_fds=[theirs.fileno()])
theirs.close()
_, [descriptor], _, _ = socket.recv_fds(ours, 1, 1)
threading.Thread(target=relay, args=[socket.socket(fileno=descriptor), int(outside)], daemon=True).start()
sys.exit(child.wait())
