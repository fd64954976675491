"""Random sequences of S3 operations, and a program that carries one out with bare requests.

    programs.py BUCKET < STEPS    prints, for each step, what it meant and every byte that came back

It reads the steps as one line of JSON. A `pause` step prints `paused` and waits for another line.
"""

import base64
import hashlib
import http.client
import json
import os
import random
import sys
import xml.etree.ElementTree as xml
from urllib.parse import quote, urlencode

INPUTS = {"in/a": "first", "in/b/c": "second object", "in/b/d e": ""}
# No key here is another's folder, which MinIO cannot hold.
OUTPUTS = ["out/a", "out/a-", "out/b/1", "out/b/2/3", "out/b0", "out/c d+é&", "out/d/<x>"]
PART_BYTES = 5 << 20


def body_of(spec):
    return b"p" * spec if isinstance(spec, int) else spec.encode()


def etag_of(body):
    return f'"{hashlib.md5(body).hexdigest()}"'


def generate(seed, length, outputs=OUTPUTS):
    rng = random.Random(seed)
    bodies = ["", "x", "0123456789", "second object"]
    etags = [etag_of(body.encode()) for body in bodies]

    def maybe(value, chance=0.3):
        return value if rng.random() < chance else None

    def any_key():
        return rng.choice([*outputs, *INPUTS, "in/new", "elsewhere"])

    def read():
        first, last = sorted(rng.choices(range(14), k=2))
        span = rng.choice([f"{first}-{last}", f"{first}-", f"-{last + 1}"])
        condition = (rng.choice(["If-Match", "If-None-Match"]), rng.choice(etags))
        return [rng.choice(["GET", "GET", "HEAD"]), any_key(), maybe(span), maybe(condition)]

    def write_condition():
        return maybe(rng.choice([("If-None-Match", "*"), ("If-Match", rng.choice(etags))]))

    def listing():
        prefix = rng.choice(["", "", "out/", "out/b", "out/b/", "in/", "o", "none"])
        after = maybe(key if (key := any_key()).startswith(prefix) else None)
        return [
            "list",
            rng.choice([1, 2]),
            prefix,
            rng.choice(["", "/", "/"]),
            after,
            rng.choice([1, 2, 1000]),
        ]

    def parts():
        sizes = [maybe(PART_BYTES, 0.4) or "small" for _ in range(rng.choice([0, 0, 1]))] + [
            rng.choice(bodies)
        ]
        return ["parts", rng.choice(outputs), sizes, rng.random() < 0.8]

    kinds = [
        (5, read),
        (4, lambda: ["put", rng.choice(outputs), rng.choice(bodies), write_condition()]),
        (3, listing),
        (1, lambda: ["copy", rng.choice(outputs), any_key()]),
        (1, lambda: ["delete", rng.choice(outputs)]),
        (1, lambda: ["delete_many", rng.sample(outputs, 2)]),
        (1, parts),
    ]
    return [make() for make in rng.choices([make for _, make in kinds], [n for n, _ in kinds], k=length)]


class Client:
    """Each method gives what the answers mean, in the terms of the model."""

    def __init__(self, bucket):
        self.bucket, self.seen = bucket, []

    def send(self, method, key="", query=None, body=None, headers=()):
        connection = http.client.HTTPConnection(os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"))
        target = quote(f"/{self.bucket}/{key}") + ("?" + urlencode(query, quote_via=quote) if query else "")
        connection.request(method, target, body, dict(filter(None, headers)))
        answer = connection.getresponse()
        answer.body = answer.read()
        connection.close()
        shown = answer.body.decode() if len(answer.body) < 10_000 else etag_of(answer.body)
        self.seen.append([answer.status, answer.getheaders(), shown])
        answer.texts = lambda path: [node.text for node in xml.fromstring(answer.body).iterfind(path)]
        answer.error = None
        if answer.status >= 300:
            answer.error = [answer.status, *(answer.texts("{*}Code") if answer.body else [])]
        return answer

    def read(self, method, key, span, condition):
        answer = self.send(method, key, headers=[span and ("Range", f"bytes={span}"), condition])
        sizes = [int(answer.getheader("Content-Length", 0)), answer.getheader("Content-Range")]
        return answer.error or [answer.status, answer.getheader("ETag"), *sizes, etag_of(answer.body)]

    def put(self, key, body, condition):
        answer = self.send("PUT", key, body=body_of(body), headers=[condition])
        return answer.error or [200, answer.getheader("ETag")]

    def copy(self, key, source):
        answer = self.send("PUT", key, headers=[("x-amz-copy-source", quote(f"{self.bucket}/{source}"))])
        return answer.error or [200, *answer.texts("{*}ETag")]

    def delete(self, key):
        return [self.send("DELETE", key).status]

    def delete_many(self, keys):
        root = xml.Element("Delete")
        for key in keys:
            xml.SubElement(xml.SubElement(root, "Object"), "Key").text = key
        body = xml.tostring(root)
        md5 = ("Content-MD5", base64.b64encode(hashlib.md5(body).digest()))
        answer = self.send("POST", query={"delete": ""}, body=body, headers=[md5])
        return answer.error or sorted(answer.texts("{*}Deleted/{*}Key"))

    def list(self, version, prefix, delimiter, after, size):
        """Everything on every page. Where the pages break is the server's choice."""
        query, found = {"prefix": prefix, "delimiter": delimiter, "max-keys": size}, []
        query |= {"list-type": 2} if version == 2 else {}
        query |= {"start-after" if version == 2 else "marker": after} if after else {}
        for _ in range(50):
            answer = self.send("GET", query=query)
            if answer.error:
                return answer.error
            fields = [answer.texts(f"{{*}}Contents/{{*}}{field}") for field in ("Key", "Size", "ETag")]
            prefixes = [[name] for name in answer.texts("{*}CommonPrefixes/{*}Prefix")]
            page = sorted([*map(list, zip(*fields, strict=True)), *prefixes])
            assert len(page) <= size
            found += page
            if answer.texts("{*}IsTruncated") == ["false"]:
                return found
            if version == 2:
                query["continuation-token"] = answer.texts("{*}NextContinuationToken")[0]
            else:
                query["marker"] = (answer.texts("{*}NextMarker") or page[-1])[0]
        return "endless"

    def parts(self, key, bodies, complete):
        upload = {"uploadId": self.send("POST", key, {"uploads": ""}).texts("{*}UploadId")[0]}
        chosen = ""
        for number, body in enumerate(bodies, 1):
            etag = self.send("PUT", key, {**upload, "partNumber": number}, body_of(body)).getheader("ETag")
            chosen += f"<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"
        if not complete:
            return [self.send("DELETE", key, upload).status]
        answer = self.send(
            "POST", key, upload, f"<CompleteMultipartUpload>{chosen}</CompleteMultipartUpload>"
        )
        return answer.error or [200, *answer.texts("{*}ETag")]

    def raw(self, method, key, query):
        return [self.send(method, key, query).status]

    def pause(self):
        print("paused", flush=True)
        sys.stdin.readline()


if __name__ == "__main__":
    client, results = Client(sys.argv[1]), []
    for name, *arguments in json.loads(sys.stdin.readline()):
        call, arguments = ("read", [name, *arguments]) if name.isupper() else (name, arguments)
        client.seen = []
        results.append({"meaning": getattr(client, call)(*arguments), "bytes": client.seen})
    print(json.dumps(results))
