"""The launcher of the chart's test for a hosted conversation: runs the probe on its standard input there.

Its argument is the URL of the conversation's run.
"""

import json
import os
import ssl
import sys
import urllib.request

# A process of its own runs the probe as a script, and not as a notebook's cell.
CELL = "import subprocess, sys\n_ = subprocess.run([sys.executable, '-'], input={!r}.encode(), check=True)"

command = {"language": "python", "code": CELL.format(sys.stdin.read())}
headers = {"Authorization": f"Bearer {os.environ['TOKEN'].strip()}"}
request = urllib.request.Request(f"{sys.argv[1]}/exec", json.dumps(command).encode(), headers)
tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=os.getenv("CA")))
with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(request) as answer:
    reply = json.load(answer)
sys.stdout.write(reply["stdout"])
sys.stderr.write(reply["stderr"])
if reply.get("error"):
    sys.exit(json.dumps(reply["error"]))
