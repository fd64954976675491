"""client.py URL TOKEN BUCKET: makes a run on a server, waits for a line, and releases the run."""

import json
import sys

import s3diode

url, token, bucket = sys.argv[1:]
client = s3diode.Client(url, token)
freeze = client.freeze(f"{bucket}/in/")
with client.create_run(outputs=f"{bucket}/out/", freeze=freeze) as run:
    print(json.dumps(run.env), flush=True)
    sys.stdin.readline()
    assert run.read_output(f"{bucket}/out/copy") == b"input"
    try:
        run.read_output(f"{bucket}/out/absent")
    except s3diode.OutputNotFound:
        print("not found")
print(run.receipt().state)
