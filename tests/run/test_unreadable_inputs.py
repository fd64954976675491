"""Archived and refused objects are reported together, before the long download.

Sources for the mock: InvalidObjectState, RestoreStatus, OptionalObjectAttributes and the archive headers
of HeadObject in botocore's model, and the S3 user guide on troubleshooting access denied errors.
"""

import dataclasses
import re
import urllib.parse

import pytest
from support.proxy import Response, error

MIB = 1 << 20
ARCHIVED = error(403, "InvalidObjectState", "The operation is not valid for the object's storage class")
DENIED = error(403, "AccessDenied", "Access Denied")
KMS = error(403, "AccessDenied", "User: a is not authorized to perform: kms:Decrypt on resource: k")
SSE_C = error(400, "InvalidRequest", "The object was stored using a form of Server Side Encryption.")


@dataclasses.dataclass
class Stored:
    refusal: Response | None = None
    storage_class: str = "STANDARD"
    size: int = 2
    is_restoring: bool | None = None


def listing(objects, has_restore_status):
    page = "<IsTruncated>false</IsTruncated><EncodingType>url</EncodingType>"
    for name, stored in sorted(objects.items()):
        page += f"<Contents><Key>in/{urllib.parse.quote(name)}</Key><Size>{stored.size}</Size><ETag>e</ETag>"
        page += "<LastModified>2026-01-01T00:00:00.5Z</LastModified>"
        page += f"<StorageClass>{stored.storage_class}</StorageClass>"
        if has_restore_status and stored.is_restoring is not None:
            progress = f"<IsRestoreInProgress>{str(stored.is_restoring).lower()}</IsRestoreInProgress>"
            page += f"<RestoreStatus>{progress}</RestoreStatus>"
        page += "</Contents>"
    body = f"<ListBucketResult>{page}</ListBucketResult>".encode()
    return Response(200, {"content-length": str(len(body))}, body)


def bucket_of(objects, knows_restore_status=True):
    def answer(request):
        if request.is_listing:
            wants_status = request.headers.get("x-amz-optional-object-attributes") == "RestoreStatus"
            if wants_status and not knows_restore_status:
                return error(501, "NotImplemented")
            return listing(objects, wants_status)
        stored = objects[request.key.removeprefix("in/")]
        if stored.refusal:
            return stored.refusal
        if "range" not in request.headers:
            return Response(200, {"etag": '"e"', "content-length": str(stored.size)}, bytes(stored.size))
        first, last = map(int, re.findall(r"\d+", request.headers["range"]))
        body = bytes(last + 1 - first)
        headers = {"etag": '"e"', "content-range": f"bytes {first}-{last}/{stored.size}"}
        return Response(206, {"content-length": str(len(body)), **headers}, body)

    return answer


def freeze(diode, status=125):
    return diode("freeze", "--in=s3://data/in/", "--lock=lock", status=status).stderr


def probes_and_downloads(proxy):
    gets = [request for request in proxy.take() if request.method == "GET" and not request.is_listing]
    probes = [request.key for request in gets if request.headers.get("range") == "bytes=0-0"]
    downloads = [request.key for request in gets if request.headers.get("range") != "bytes=0-0"]
    return probes, downloads


def test_every_cause_is_reported_at_once_and_nothing_is_downloaded(diode, proxy):
    objects = {f"cold/{number}": Stored(ARCHIVED, "GLACIER") for number in range(6)}
    objects |= {
        "cold/\x1b[2J\n": Stored(ARCHIVED, "DEEP_ARCHIVE"),
        "tiered": Stored(ARCHIVED, "INTELLIGENT_TIERING"),
        "thawing": Stored(ARCHIVED, "GLACIER", is_restoring=True),
        "denied": Stored(DENIED),
        "empty": Stored(DENIED, size=0),
        "kms": Stored(KMS),
        "sse-c": Stored(SSE_C),
        "a": Stored(),
    }
    proxy.tamper = bucket_of(objects)
    stderr = freeze(diode)
    for part in [
        "13 objects cannot be read: 8 archived (",
        r'"s3://data/in/cold/\u{1b}[2J\n", "s3://data/in/cold/0"',
        '"s3://data/in/cold/3" and 3 more)',
        '1 still being restored ("s3://data/in/thawing")',
        '2 denied by S3 ("s3://data/in/denied", "s3://data/in/empty")',
        '1 refused by KMS ("s3://data/in/kms")',
        '1 encrypted with SSE-C ("s3://data/in/sse-c")',
        "if archived, restore the object",
        "wait until the object's restore has finished",
        "s3:GetObject on arn:aws:s3:::data/in/*",
        "kms:Decrypt on the object's KMS key",
        "cannot send a customer's key",
    ]:
        assert part in stderr
    assert "\x1b" not in stderr
    # An empty object has no first byte to ask for.
    assert probes_and_downloads(proxy)[1] == ["in/empty"]


def test_a_large_archive_is_counted_from_its_listing(diode, proxy):
    proxy.tamper = bucket_of({f"{number:04}": Stored(ARCHIVED, "GLACIER") for number in range(3000)})
    assert "3000 objects cannot be read: 3000 archived" in freeze(diode)
    probes, downloads = probes_and_downloads(proxy)
    assert (len(probes), downloads) == (100, [])


@pytest.mark.parametrize("knows_restore_status", [True, False])
def test_restored_and_instant_objects_are_frozen(diode, proxy, knows_restore_status):
    objects = {
        "instant": Stored(storage_class="GLACIER_IR"),
        "restored": Stored(storage_class="DEEP_ARCHIVE", is_restoring=False),
        "tiered": Stored(storage_class="INTELLIGENT_TIERING"),
    }
    proxy.tamper = bucket_of(objects, knows_restore_status)
    freeze(diode, status=0)
    probes, downloads = probes_and_downloads(proxy)
    assert probes == ([] if knows_restore_status else ["in/restored"]) and len(downloads) == 3


def test_a_cached_object_may_have_been_archived_since(diode, proxy):
    proxy.tamper = bucket_of({"a": Stored()})
    freeze(diode, status=0)
    proxy.take()
    proxy.tamper = bucket_of({"a": Stored(ARCHIVED, "GLACIER")})
    freeze(diode, status=0)
    assert probes_and_downloads(proxy) == ([], [])


def test_a_single_key_in_an_archive_tier_is_known_from_its_head(diode, proxy):
    headers = {
        "content-length": "2",
        "etag": '"e"',
        "last-modified": "Thu, 01 Jan 2026 00:00:00 GMT",
        "x-amz-storage-class": "INTELLIGENT_TIERING",
        "x-amz-archive-status": "ARCHIVE_ACCESS",
        "x-amz-restore": 'ongoing-request="true"',
    }
    proxy.tamper = lambda request: Response(200, headers, b"") if request.method == "HEAD" else ARCHIVED
    stderr = diode("freeze", "--in=s3://data/in/a", "--lock=lock", status=125).stderr
    assert "cannot freeze s3://data/in/a: " in stderr and "restore has finished" in stderr


@pytest.mark.parametrize("is_locked", [False, True])
def test_large_objects_are_probed_before_any_is_downloaded(diode, proxy, is_locked):
    objects = {f"{number}": Stored(size=8 * MIB) for number in range(9)} | {"small": Stored()}
    proxy.tamper = bucket_of(objects)
    flag = "--in=s3://data/in/"
    if is_locked:
        freeze(diode, status=0)
        probes, downloads = probes_and_downloads(proxy)
        assert (len(probes), len(downloads)) == (9, 10) and "in/small" not in probes
        diode("gc")
        flag = "--lock=lock"
    objects["8"].refusal = KMS
    objects["small"].refusal = DENIED
    assert "2 objects cannot be read: 1 denied by S3" in diode.run(flag, status=125).stderr
    assert probes_and_downloads(proxy)[1] == []


def test_a_denied_folder_of_small_objects_ends_the_download_early(diode, proxy):
    objects = {f"a/{number:04}": Stored() for number in range(3000)}
    objects |= {f"z/{number}": Stored(DENIED) for number in range(30)}
    proxy.tamper = bucket_of(objects)
    stderr = freeze(diode)
    assert "more not checked" in stderr and 'denied by S3 ("s3://data/in/z/0"' in stderr
    probes, downloads = probes_and_downloads(proxy)
    assert len(probes) == 1000 and len(downloads) < 1500


def test_expired_credentials_are_not_blamed_on_objects(diode, proxy):
    proxy.tamper = bucket_of({name: Stored(error(403, "InvalidAccessKeyId")) for name in "abc"})
    assert "renew or correct the credentials" in freeze(diode)
    assert probes_and_downloads(proxy)[0] == []


@pytest.mark.parametrize("anyone", ["user"], indirect=True)
def test_local_files_without_permission_are_reported_together(anyone):
    for name, mode in {"a": 0, "b": 0o644, "c": 0}.items():
        anyone.write(f"data/{name}", mode=mode)
    stderr = anyone("freeze", "--in=data", "--lock=lock", status=125).stderr
    assert "2 denied by file permissions" in stderr and 'data/a"' in stderr and 'data/c"' in stderr
