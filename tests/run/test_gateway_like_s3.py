"""The gateway's answers where clients depend on a detail of S3's.

"Recorded" means the answers of AWS that LocalStack keeps in tests/aws/services/s3/*.snapshot.json.
"""

import json
import sys
import textwrap

import pytest
from support import CONDA
from support.diode import PRELUDE
from support.serve import s3_of

BOTO3 = """
import base64, datetime, zlib
import boto3, botocore.exceptions
client = boto3.client("s3")
def failure(operation, **arguments):
    try:
        answer = getattr(client, operation)(**arguments)
    except botocore.exceptions.ClientError as error:
        return {**error.response["ResponseMetadata"], **error.response["Error"]}
    raise AssertionError(f"{operation} succeeded: {answer}")
def refusal(operation, **arguments):
    error = failure(operation, **arguments)
    return error["HTTPStatusCode"], error["Code"]
def upload(key, bodies, **options):
    "Uploads the parts, and returns the arguments that complete the upload."
    where = {"Bucket": "results", "Key": key}
    where["UploadId"] = client.create_multipart_upload(**where, **options)["UploadId"]
    parts = []
    for number, body in enumerate(bodies, 1):
        etag = client.upload_part(**where, PartNumber=number, Body=body)["ETag"]
        parts.append({"PartNumber": number, "ETag": etag})
    return {**where, "MultipartUpload": {"Parts": parts}}
def crc32(data):
    return base64.b64encode(zlib.crc32(data).to_bytes(4, "big")).decode()
"""


def with_boto3(diode, *flags, code):
    return diode.run(*flags, command=[sys.executable, "-c", PRELUDE + BOTO3 + textwrap.dedent(code)])


def conda_program(name):
    if not (CONDA / "bin" / name).exists():
        pytest.skip(f"{name} comes from conda-forge")
    return CONDA / "bin" / name


def test_an_exclusive_create_with_s3fs_raises_file_exists(diode):
    """s3fs/errors.py raises FileExistsError only if the error's Condition is If-None-Match."""
    code = """
        import s3fs
        files = s3fs.S3FileSystem()
        files.pipe_file("results/lock", b"first", mode="create")
        try:
            files.pipe_file("results/lock", b"second", mode="create")
        except FileExistsError:
            print("exists")
    """
    assert with_boto3(diode, "--out=results", code=code).stdout == "exists\n"
    assert diode.files("results") == {"lock": b"first"}


def test_a_failed_precondition_names_its_header(diode):
    """Recorded: test_precondition_failed_error, test_put_object_if_none_match, test_upload_part_copy_*."""
    code = """
        here = {"Bucket": "results", "Key": "a"}
        etag = client.put_object(**here, Body=b"x")["ETag"]
        past, future = datetime.datetime(2001, 1, 1), datetime.datetime(2201, 1, 1)
        copy = {"Bucket": "results", "Key": "b", "CopySource": "results/a"}
        for operation, arguments in [
            ("get_object", {**here, "IfMatch": "0"}),
            ("get_object", {**here, "IfUnmodifiedSince": past}),
            ("put_object", {**here, "IfMatch": "0"}),
            ("delete_object", {**here, "IfMatch": "0"}),
            ("complete_multipart_upload", {**upload("a", [b"y"]), "IfNoneMatch": "*"}),
            ("copy_object", {**copy, "CopySourceIfMatch": "0"}),
            ("copy_object", {**copy, "CopySourceIfUnmodifiedSince": past}),
            ("copy_object", {**copy, "CopySourceIfNoneMatch": etag}),
            ("copy_object", {**copy, "CopySourceIfModifiedSince": future}),
        ]:
            print(failure(operation, **arguments)["Condition"])
    """
    of_copies = ["If-Match", "If-Unmodified-Since", "If-None-Match", "If-Modified-Since"]
    assert with_boto3(diode, "--out=results", code=code).stdout.split() == [
        *["If-Match", "If-Unmodified-Since", "If-Match", "If-Match", "If-None-Match"],
        *(f"x-amz-copy-source-{name}" for name in of_copies),
    ]


def test_every_error_has_the_same_request_id_and_does_not_pass_for_s3s(diode):
    """s3-tests: test_object_requestid_matches_header_on_error. `verify` knows S3 by the other two marks."""
    code = """
        assert failure("get_object", Bucket="results", Key="missing")["RequestId"] == "s3diode"
        assert s3("HEAD", "results/missing").headers["x-amzn-requestid"] == "s3diode"
        for path in ("results/missing", "other/a", "results/%FF"):
            answer = s3("GET", path)
            assert b"<RequestId>s3diode</RequestId>" in answer.body, answer.body
            assert b"HostId" not in answer.body and "x-amz-request-id" not in answer.headers
    """
    with_boto3(diode, "--out=results", code=code)


def test_a_repeated_completion_repeats_its_answer_and_writes_nothing(diode):
    """s3-tests: test_multipart_upload_small. minio#13318 and S3Mock#2586 show the same on AWS."""
    code = """
        def complete(arguments):
            answer = client.complete_multipart_upload(**arguments)
            del answer["ResponseMetadata"]
            return answer
        for key in ("kept", "replaced", "deleted"):
            arguments = {**upload(key, [b"parts"], ChecksumAlgorithm="CRC32"), "IfNoneMatch": "*"}
            first = complete(arguments)
            if key == "replaced":
                put("results/replaced", b"later")
            if key == "deleted":
                s3("DELETE", "results/deleted")
            assert complete(arguments) == first and "ChecksumCRC32" in first

        aborted = upload("aborted", [b"parts"])
        client.abort_multipart_upload(Bucket="results", Key="aborted", UploadId=aborted["UploadId"])
        for other in [
            aborted,
            {**arguments, "Key": "kept"},
            {**arguments, "ChecksumCRC32": crc32(b"other")},
            {**arguments, "MpuObjectSize": 1},
            {**arguments, "MultipartUpload": {"Parts": [{"PartNumber": 1, "ETag": "0"}]}},
        ]:
            assert refusal("complete_multipart_upload", **other) == (404, "NoSuchUpload")
        assert "Uploads" not in client.list_multipart_uploads(Bucket="results")
    """
    with_boto3(diode, "--out=results", code=code)
    assert diode.files("results") == {"kept": b"parts", "replaced": b"later"}


def test_one_served_run_does_not_learn_of_anothers_completion(server, bucket):
    one, other = (
        s3_of(server.client.create_run(f"{bucket}/in/::s3://data/", f"{bucket}/out/{{run}}/::s3://out/").env)
        for _ in range(2)
    )
    where = {"Bucket": "out", "Key": "a"}
    where["UploadId"] = one.create_multipart_upload(**where)["UploadId"]
    part = {"PartNumber": 1, "ETag": one.upload_part(**where, PartNumber=1, Body=b"x")["ETag"]}

    def complete(client):
        return client.complete_multipart_upload(**where, MultipartUpload={"Parts": [part]})["ETag"]

    assert complete(one) == complete(one)
    with pytest.raises(other.exceptions.NoSuchUpload):
        complete(other)


def test_a_plus_in_a_copy_source_is_a_space(diode):
    """LocalStack's test_copy_object_special_character_plus_for_space, which is validated on AWS."""
    diode.write("data/a b", "space")
    diode.write("data/a+b", "plus")
    code = """
        put("results/space", None, x_amz_copy_source="data%2Fa+b")
        client.copy_object(Bucket="results", Key="plus", CopySource="data/a+b")
        put("results/path", s3("GET", "data/a+b").body)
    """
    with_boto3(diode, "--in=data", "--out=results", code=code)
    assert diode.files("results") == {"space": b"space", "plus": b"plus", "path": b"plus"}


def test_s5cmd_copies_keys_with_a_space_or_a_plus(diode):
    diode.write("data/a b", "space")
    diode.write("data/c+d", "plus")
    command = [conda_program("s5cmd"), "cp", "s3://data/*", "s3://results/"]
    diode.run("--in=data", "--out=results", f"--mount={CONDA}", command=command)
    assert diode.files("results") == {"a b": b"space", "c+d": b"plus"}


def test_a_delete_with_a_size_or_a_time_is_refused(diode):
    """Recorded: test_delete_object_if_match_size_non_express, and the same for the time."""
    code = """
        past = datetime.datetime(2001, 1, 1)
        for key in "abc":
            put(f"results/{key}")
        for condition in [{"IfMatchSize": 1}, {"IfMatchSize": 9}, {"IfMatchLastModifiedTime": past}]:
            assert refusal("delete_object", Bucket="results", Key="a", **condition) == (501, "NotImplemented")
        assert s3("DELETE", "results/a?x-amz-if-match-size=9").status == 403
        objects = [{"Key": "a", "Size": 9}, {"Key": "b", "LastModifiedTime": past}, {"Key": "c"}]
        answer = client.delete_objects(Bucket="results", Delete={"Objects": objects})
        assert [error["Code"] for error in answer["Errors"]] == ["NotImplemented"] * 2
    """
    with_boto3(diode, "--out=results", code=code)
    assert diode.files("results") == {"a": b"x", "b": b"x"}


def test_a_full_object_upload_gets_the_checksum_of_all_its_bytes(diode):
    """Recorded: test_multipart_parts_checksum_exceptions_full_object and _checksum_type_compatibility."""
    code = """
        bodies = [bytes(range(256)) * (20 << 10), b"tail"]
        whole = crc32(b"".join(bodies))
        arguments = upload("a", bodies, ChecksumAlgorithm="CRC32", ChecksumType="FULL_OBJECT")
        for claim, code in [({"ChecksumType": "COMPOSITE"}, "InvalidRequest"),
                            ({"ChecksumCRC32": crc32(b"other")}, "BadDigest")]:
            assert refusal("complete_multipart_upload", **arguments, **claim) == (400, code)
        completed = client.complete_multipart_upload(**arguments)
        read = client.get_object(Bucket="results", Key="a", ChecksumMode="ENABLED")
        for answer in (completed, read):
            assert (answer["ChecksumType"], answer["ChecksumCRC32"]) == ("FULL_OBJECT", whole), answer
        assert read["Body"].read() == b"".join(bodies)

        default = client.complete_multipart_upload(**upload("b", [b"x"], ChecksumAlgorithm="CRC32"))
        assert default["ChecksumType"] == "COMPOSITE"

        # boto3 gives the part a CRC32, so the gateway has to read the bytes. This is the check value.
        nvme = client.complete_multipart_upload(**upload("c", [b"123456789"], ChecksumAlgorithm="CRC64NVME"))
        assert base64.b64decode(nvme["ChecksumCRC64NVME"]).hex() == "ae8b14860a799888"

        here = {"Bucket": "results", "Key": "d"}
        created = client.create_multipart_upload(**here, ChecksumAlgorithm="CRC64NVME")
        assert created["ChecksumType"] == "FULL_OBJECT"
        for pair in [
            {"ChecksumType": "FULL_OBJECT"},
            {"ChecksumType": "FULL_OBJECT", "ChecksumAlgorithm": "SHA256"},
            {"ChecksumType": "COMPOSITE", "ChecksumAlgorithm": "CRC64NVME"},
        ]:
            assert refusal("create_multipart_upload", **here, **pair) == (400, "InvalidRequest")
    """
    with_boto3(diode, "--out=results", code=code)


def test_creating_a_bucket_of_the_run_succeeds_and_changes_nothing(diode):
    """botocore's model, at BucketAlreadyOwnedByYou: S3 answers 200 in us-east-1."""
    diode.write("data/a")
    code = """
        assert client.create_bucket(Bucket="data")["Location"] == "/data"
        assert s3("GET", "data/a").body == b"x"
        assert refusal("create_bucket", Bucket="other") == (403, "AccessDenied")
    """
    with_boto3(diode, "--in=data", code=code)
    assert diode.receipt["denied_requests"]["count"] == 1


def test_a_served_run_is_in_a_region_where_creating_its_bucket_fails(server, bucket):
    client = s3_of(server.client.create_run(f"{bucket}/in/::s3://data/").env)
    with pytest.raises(client.exceptions.BucketAlreadyOwnedByYou):
        client.create_bucket(Bucket="data")
    assert client.list_buckets(BucketRegion="us-east-2")["Buckets"][0]["BucketRegion"] == "us-east-2"


def test_buckets_are_listed_by_prefix_region_and_page(diode):
    """botocore's model of ListBuckets, and test_list_buckets_paginated of s3-tests."""
    diode.write("data/a")
    diode.write("rates/a")
    code = """
        def pages(**options):
            found = client.get_paginator("list_buckets").paginate(**options)
            return [[bucket["Name"] for bucket in page["Buckets"]] for page in found]
        assert pages() == pages(BucketRegion="us-east-1") == [["data", "rates", "results"]]
        assert pages(Prefix="r") == [["rates", "results"]]
        assert pages(Prefix="r", PaginationConfig={"PageSize": 1}) == [["rates"], ["results"]]
        assert pages(Prefix="none") == pages(BucketRegion="eu-west-1") == [[]]
        assert client.list_buckets(Prefix="<&")["Prefix"] == "<&"
    """
    with_boto3(diode, "--in=data", "--in=rates", "--out=results", code=code)
    assert diode.receipt["denied_requests"]["count"] == 0


def test_rclone_purges_a_folder_without_a_denial(diode):
    script = """
        for key in old/a old/b kept; do echo x | "$0" rcat "s3:results/$key"; done
        "$0" purge s3:results/old
    """
    command = ["sh", "-ec", script, conda_program("rclone")]
    diode.run("--out=results", f"--mount={CONDA}", command=command)
    assert diode.receipt["denied_requests"] == {"count": 0, "requests": []}
    assert diode.files("results") == {"kept": b"x\n"}


def test_versioning_is_off_whatever_the_real_bucket_has(diode, bucket):
    bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    bucket.put("in/a", b"x")
    code = """
        assert list(client.get_bucket_versioning(Bucket="data")) == ["ResponseMetadata"]
        assert s3("PUT", "data?versioning").status == s3("GET", "other?versioning").status == 403
    """
    with_boto3(diode, f"--in={bucket}/in/::s3://data/", code=code)


def test_an_upload_with_no_length_is_refused(diode):
    """s3-tests: test_object_create_bad_contentlength_none."""
    code = """
        def without_length(path, **headers):
            connection = http.client.HTTPConnection(*ADDRESS)
            connection.putrequest("PUT", "/" + path)
            for name, value in headers.items():
                connection.putheader(name, value)
            connection.endheaders()
            answer = connection.getresponse()
            return answer.status, b"MissingContentLength" in answer.read()
        put("results/a", b"kept")
        part = "results/b?partNumber=1&uploadId=" + upload("b", [])["UploadId"]
        assert without_length("results/a") == without_length(part) == (411, True)
        assert without_length("other/a") == (403, False)
        assert without_length("results/copy", **{"x-amz-copy-source": "results/a"}) == (200, False)
        put("results/chunked", iter([b"in ", b"chunks"]))
    """
    with_boto3(diode, "--out=results", code=code)
    assert diode.files("results") == {"a": b"kept", "copy": b"kept", "chunked": b"in chunks"}


def test_a_malformed_checksum_and_a_missing_part_get_the_errors_of_aws_and_not_of_ceph(diode):
    """Recorded: test_put_object_checksum and test_get_object_part. s3-tests expects Ceph's own answers."""
    code = """
        here = {"Bucket": "results", "Key": "a"}
        assert refusal("put_object", **here, ChecksumSHA256="bad") == (400, "InvalidRequest")
        assert refusal("put_object", **here, ChecksumCRC32=crc32(b"other")) == (400, "BadDigest")
        put("results/a")
        assert refusal("get_object", **here, PartNumber=2) == (416, "InvalidPartNumber")
    """
    with_boto3(diode, "--out=results", code=code)


def test_metadata_beyond_ascii_is_served_as_utf8(diode, bucket, proxy):
    """Recorded: test_system_metadata_with_unicode."""
    headers = {"x-amz-meta-city": "Zürich 東京", "content-disposition": 'attachment; filename="é.csv"'}

    def add_headers(request):
        response = proxy.forward(request)
        if request.key == "in/a":
            # The proxy writes each character as one byte.
            response.headers |= {name: value.encode().decode("latin-1") for name, value in headers.items()}
        return response

    bucket.put("in/a", b"x")
    proxy.tamper = add_headers
    code = f"""
        import json
        headers = {headers!a}
        put("results/copy", None, x_amz_copy_source="data/a")
        put("results/own", **{{name: value.encode() for name, value in headers.items()}})
        for path in ("data/a", "results/copy", "results/own"):
            for method in ("GET", "HEAD"):
                got = s3(method, path).headers
                print(json.dumps({{name: got.get(name, "").encode("latin-1").decode() for name in headers}}))
        put("results/latin", x_amz_meta_m=b"caf\\xe9")
        assert s3("HEAD", "results/latin").headers["x-amz-meta-m"].encode("latin-1") == b"caf\\xc3\\xa9"
        broken = s3("GET", "data/a?response-content-language=%C3%A9%0D%0Ax-added:%201").headers
        assert "x-added" not in broken and "content-language" not in broken
    """
    done = diode.run(f"--in={bucket}/in/::s3://data/", "--out=results", code=code)
    assert [json.loads(line) for line in done.stdout.splitlines()] == [headers] * 6
