"""What one bucket should answer, written from S3's API reference as plainly as possible."""

import hashlib

from support.programs import PART_BYTES, body_of, etag_of


class Model:
    def __init__(self, objects):
        self.objects = {key: (body_of(body), etag_of(body_of(body))) for key, body in objects.items()}

    def agrees(self, step, found):
        return self.step(*step) == found

    def step(self, name, *arguments):
        if name.isupper():
            meaning = self.read(name, *arguments)
            return meaning[:1] if name == "HEAD" and meaning[0] >= 300 else meaning
        return getattr(self, name)(*arguments)

    def read(self, method, key, span, condition):
        if key not in self.objects:
            return [404, "NoSuchKey"]
        body, etag = self.objects[key]
        if condition and condition[0] == "If-Match" and condition[1] != etag:
            return [412, "PreconditionFailed"]
        if condition and condition[0] == "If-None-Match" and condition[1] == etag:
            return [304]
        status, content_range = 200, None
        if span:
            first, last = span.split("-")
            start = int(first) if first else max(0, len(body) - int(last))
            end = min(len(body), int(last) + 1) if first and last else len(body)
            if start >= len(body):
                return [416, "InvalidRange"]
            status, content_range, body = 206, f"bytes {start}-{end - 1}/{len(body)}", body[start:end]
        return [status, etag, len(body), content_range, etag_of(body if method == "GET" else b"")]

    def store(self, key, body, etag=None):
        self.objects[key] = (body, etag or etag_of(body))
        return [200, self.objects[key][1]]

    def put(self, key, body, condition):
        header, wanted = condition or (None, None)
        if header == "If-Match" and key not in self.objects:
            return [404, "NoSuchKey"]
        if header and key in self.objects and self.objects[key][1] != wanted:
            return [412, "PreconditionFailed"]
        return self.store(key, body_of(body))

    def copy(self, key, source):
        if source not in self.objects:
            return [404, "NoSuchKey"]
        return [400, "InvalidRequest"] if key == source else self.store(key, self.objects[source][0])

    def delete(self, key):
        self.objects.pop(key, None)
        return [204]

    def delete_many(self, keys):
        for key in keys:
            self.delete(key)
        return sorted(keys)

    def list(self, version, prefix, delimiter, after, size):
        entries = {}
        for key, (body, etag) in self.objects.items():
            if key.startswith(prefix) and key > (after or ""):
                head, found, _ = key[len(prefix) :].partition(delimiter) if delimiter else (key, "", "")
                name = prefix + head + found if found else key
                entries[name] = [name] if found else [name, str(len(body)), etag]
        # A common prefix is listed only if it sorts after the start itself.
        return [entry for name, entry in sorted(entries.items()) if name > (after or "")]

    def parts(self, key, bodies, complete):
        bodies = [body_of(body) for body in bodies]
        if not complete:
            return [204]
        if any(len(body) < PART_BYTES for body in bodies[:-1]):
            return [400, "EntityTooSmall"]
        digests = b"".join(hashlib.md5(body).digest() for body in bodies)
        return self.store(key, b"".join(bodies), f'"{hashlib.md5(digests).hexdigest()}-{len(bodies)}"')


class MinioModel(Model):
    """With the differences that docs/gateway.md lists, and no others."""

    def put(self, key, body, condition):
        return super().put(key, body, condition if key in self.objects else None)

    def read(self, method, key, span, condition):
        if span and span.startswith("-") and self.objects.get(key, [None])[0] == b"":
            whole = super().read(method, key, None, condition)
            return [206, whole[1], 0, "bytes 0--1/0", whole[4]] if whole[0] == 200 else whole
        return super().read(method, key, span, condition)

    def agrees(self, step, found):
        """Whether the range or the condition is checked first depends on more than the request."""
        is_past_the_end = step[0] == "GET" and found == [416, "InvalidRange"] == self.read(*step[:3], None)
        return super().agrees(step, found) or is_past_the_end
