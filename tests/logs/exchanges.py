"""Log records of exchanges, from two simulated ends that act on their own clocks. No request is sent."""

import base64
import random
import uuid

from logs import ACCOUNT, STRANGER, Event, Who, session

CARRIERS = ["contents", "one key", "two keys", "names", "tags"]
PEERS = ["user", "role", "new sessions", "other account", "sandbox", "same principal", "anonymous"]
WORDS = "data report part tmp cache model run batch _delta_log checkpoint logs export".split()


def name(rng, style, number):
    return {
        "numbered": f"{number:06}.json",
        "uuid": f"part-{uuid.UUID(int=rng.getrandbits(128))}.snappy.parquet",
        "hash": rng.randbytes(32).hex(),
        "words": f"{rng.choice(WORDS)}_{rng.choice(WORDS)}{number}.csv",
        "encoded": base64.urlsafe_b64encode(rng.randbytes(rng.randint(6, 90))).decode(),
    }[style]


def peer(kind, number, box, step):
    return {
        "user": Who(f"arn:aws:iam::{ACCOUNT}:user/user{number}", "203.0.113.7"),
        "role": session(f"peer{number}", address="203.0.113.7"),
        "new sessions": session(f"peer{number}", f"step{step}", address="203.0.113.7"),
        "other account": Who(f"arn:aws:iam::{900000000000 + number}:root", "203.0.113.7"),
        "sandbox": session("sandbox", f"other{number}", address="10.9.0.1", endpoint=box.endpoint),
        "same principal": Who(box.arn, "203.0.113.7"),
        "anonymous": Who("anonymous", "203.0.113.7"),
    }[kind]


def generate(number):
    """The sandbox's ARN, what varied, and the events."""
    rng = random.Random(number)
    endpoint = rng.choice(["vpce-0a1b2c3d", None])
    box = session(
        "sandbox", f"box{number}", address=f"10.0.{number // 250}.{number % 250}", endpoint=endpoint
    )
    carrier, kind = rng.choice(CARRIERS), rng.choice(PEERS)
    style = rng.choice(["numbered", "uuid", "hash", "words", "encoded"])
    rounds, pace = rng.choice([3, 3, 4, 5, 8, 20]), 10 ** rng.uniform(-1.3, 4)
    is_tidy, now = rng.random() < 0.3, rng.uniform(0, 86_400)
    places = [(rng.choice(["work", "exports"]), f"{rng.choice(WORDS)}/{number}/{way}/") for way in "ab"]
    owner = STRANGER if kind == "other account" and rng.random() < 0.5 else ACCOUNT
    events = []

    def add(time, who, action, place, key, error=None):
        bucket = place[0] if owner == ACCOUNT else f"theirs-{number}"
        events.append(Event(time, who, action, place[1] + key, rng.randint(1, 9000), error, bucket, owner))

    # In some, the sandbox announces itself first.
    for step in range(-(rng.random() < 0.3), 2 * rounds):
        writer, reader = (peer(kind, number, box, step), box)[:: 1 if step % 2 == 0 else -1]
        place = places[0 if carrier == "one key" else step % 2]
        key = name(rng, style, step + 1) if carrier in ("contents", "names") else "state"
        is_listed = carrier == "names" or carrier == "contents" and style != "numbered"
        write, read = (
            ("PutObjectTagging", "GetObjectTagging") if carrier == "tags" else ("PutObject", "GetObject")
        )
        written = now + pace * rng.lognormvariate(0, 1)
        add(written, writer, write, place, key)
        # The reader looks at intervals, and sees nothing new until the write.
        while (now := now + pace * rng.uniform(0.3, 1)) < written:
            error = "NoSuchKey" if carrier == "contents" and not is_listed else None
            add(now, reader, *(("ListObjects", place, "") if is_listed else (read, place, key, error)))
        if is_listed:
            add(now, reader, "ListObjects", place, "")
        if carrier != "names":
            add(now := now + 0.02, reader, read, place, key)
        if is_tidy and carrier in ("contents", "names"):
            add(now := now + 0.02, reader, "DeleteObject", place, key)
        for _ in range(rng.choice([0, 0, 3, 30])):
            noise = (rng.choice(["GetObject", "PutObject", "HeadObject"]), ("work", f"noise/{number}/"))
            add(now + pace * rng.uniform(-2, 2), box, *noise, name(rng, "uuid", 0))
    return box.arn, {"carrier": carrier, "peer": kind, "rounds": rounds}, events
