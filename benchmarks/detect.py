"""The whole analysis beside DuckDB only reading the same files, and the memory for ten times as many."""

import concurrent.futures
import gzip
import json
import random
import sys
import time
import uuid
from pathlib import Path

from benchmarks import BINARY, environment, in_turns, measure, row, weigh

IN_A_FILE = 2000
ACCOUNT = "111122223333"
# As long as a real data event, at about 1.6 KB.
RECORD = (
    '{"eventVersion":"1.11","userIdentity":{"type":"AssumedRole","principalId":"AROAEXAMPLEEXAMPLE:%(session)s",'
    '"arn":"arn:aws:sts::111122223333:assumed-role/%(role)s/%(session)s","accountId":"111122223333",'
    '"accessKeyId":"ASIAEXAMPLEEXAMPLE00","sessionContext":{"sessionIssuer":{"type":"Role",'
    '"principalId":"AROAEXAMPLEEXAMPLE","arn":"arn:aws:iam::111122223333:role/%(role)s",'
    '"accountId":"111122223333","userName":"%(role)s"},"attributes":{"creationDate":"2026-03-01T00:00:00Z",'
    '"mfaAuthenticated":"false"}}},"eventTime":"%(time)s","eventSource":"s3.amazonaws.com",'
    '"eventName":"%(action)s","awsRegion":"us-east-1","sourceIPAddress":"10.0.0.5",'
    '"userAgent":"[Boto3/1.40.0 md/Botocore#1.40.0 ua/2.1 os/linux#6.1.0 md/arch#x86_64 lang/python#3.12.0]",'
    '"requestParameters":{"bucketName":"work","Host":"work.s3.amazonaws.com","%(field)s":"%(key)s"},'
    '"responseElements":null,"additionalEventData":{"SignatureVersion":"SigV4",'
    '"CipherSuite":"TLS_AES_128_GCM_SHA256","bytesTransferredIn":%(size)d.0,"AuthenticationMethod":"AuthHeader",'
    '"x-amz-id-2":"%(host)s","bytesTransferredOut":%(size)d},"requestID":"%(request)016X","eventID":"%(id)s",'
    '"readOnly":true,"resources":[{"type":"AWS::S3::Object","ARN":"arn:aws:s3:::work/%(key)s"},'
    '{"accountId":"111122223333","type":"AWS::S3::Bucket","ARN":"arn:aws:s3:::work"}],"eventType":"AwsApiCall",'
    '"managementEvent":false,"recipientAccountId":"111122223333","vpcEndpointId":"vpce-0a1b2c3d",'
    '"eventCategory":"Data","tlsDetails":{"tlsVersion":"TLSv1.3","cipherSuite":"TLS_AES_128_GCM_SHA256",'
    '"clientProvidedHostHeader":"work.s3.amazonaws.com"}}'
)
READ = """
import duckdb, sys
query = "select count(r.eventName) from (select unnest(Records) r from read_json(?))"
db = duckdb.connect(config={"autoinstall_known_extensions": False})
print(db.execute(query, [sys.argv[1]]).fetchone()[0])
"""


def write(path: Path) -> None:
    """Twenty sessions that list, read shared inputs and write new names, and one loop."""
    number = int(path.name.split(".")[0])
    rng, records = random.Random(number), []
    for at in range(IN_A_FILE):
        role, session = "sandbox", f"s{number}-{at % 20}"
        action, key = rng.choice(
            [("GetObject", f"in/day={rng.randrange(300)}/part-{rng.randrange(300):05}.parquet")] * 5
            + [("PutObject", f"out/{session}/part-{uuid.UUID(int=rng.getrandbits(128))}.parquet")] * 4
            + [("ListObjects", f"out/{session}/{at}")]
        )
        if at % 100 == 0 and at < 1200:
            step = at // 100
            role, session = (f"peer{number}", "one") if step % 4 in (0, 3) else (role, session)
            action, key = "GetObject" if step % 2 else "PutObject", f"talk/{number}/{step // 2}"
        fields = {
            "role": role,
            "session": session,
            "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1_772_323_200 + 60 * number + at // 20)),
            "action": action,
            "field": "prefix" if action == "ListObjects" else "key",
            "key": key,
            "size": rng.randrange(1 << 20),
            "host": rng.randbytes(38).hex(),
            "request": rng.getrandbits(64),
            "id": uuid.UUID(int=rng.getrandbits(128)),
        }
        records.append(RECORD % fields)
    path.write_bytes(gzip.compress(('{"Records":[' + ",".join(records) + "]}").encode(), 5))


def main(folder: Path) -> None:
    logs, env = folder / "logs", environment(folder)
    logs.mkdir()

    def grow(events: int) -> None:
        paths = (logs / f"{number}.json.gz" for number in range(events // IN_A_FILE))
        with concurrent.futures.ProcessPoolExecutor() as pool:
            list(pool.map(write, [path for path in paths if not path.exists()], chunksize=10))

    def ours(events: int) -> float:
        done = weigh([BINARY, "detect", logs, "--account", ACCOUNT, "--format=json"], env, status=1)
        report = json.loads(done.stdout)
        assert report["coverage"]["data_events"] == events and not report["doubts"]
        assert [one["kind"] for one in report["findings"]] == ["loop"] * (events // IN_A_FILE)
        print(f"{events:,} events: {done.seconds:.3g} s, {done.megabytes:.0f} MB", flush=True)
        return events / done.seconds

    def theirs(events: int) -> float:
        done = measure([sys.executable, "-c", READ, f"{logs}/*.json.gz"], env)
        assert int(done.stdout.split()[-1]) == events
        return events / done.seconds

    grow(1_000_000)
    rates = in_turns(lambda: ours(1_000_000), lambda: theirs(1_000_000))
    row("1,000,000 events in 500 gzipped files", "events/s", rates[0], "DuckDB", rates[1])
    grow(10_000_000)
    ours(10_000_000)
