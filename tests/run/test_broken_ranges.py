"""A large input's range is written as it arrives, so a body that breaks off leaves a part of it written."""

import hashlib
import random

import pytest

MIB = 1 << 20
LARGE = random.Random(0).randbytes(17 * MIB)
PRINT_HASH = "import hashlib; print(hashlib.sha256(s3('GET', 'data/large').body).hexdigest())"


def break_second_range(proxy, cuts, first_byte=None):
    """The second range is the first that is neither the object's start nor fetched ahead."""

    def tamper(request):
        if request.headers.get("range", "").startswith(f"bytes={8 * MIB}-") and cuts:
            response = proxy.forward(request)
            response.cut_at = cuts.pop(0)
            if first_byte:
                response.body = first_byte + response.body[1:]
            return response

    proxy.tamper = tamper


@pytest.mark.parametrize("cuts", [[0], [8 * MIB - 1], [3 * MIB + 1, 5, 6 * MIB]], ids=str)
def test_a_range_that_breaks_off_is_finished_from_a_later_answer(prefix, proxy, cuts):
    prefix.change({"large": LARGE})
    cuts = list(cuts)
    break_second_range(proxy, cuts)
    done = prefix.diode.run(f"--in={prefix.location}::s3://data/", code=PRINT_HASH)
    assert (done.stdout.strip(), cuts) == (hashlib.sha256(LARGE).hexdigest(), [])


def test_wrong_bytes_of_a_broken_answer_never_reach_the_code(prefix, proxy):
    prefix.change({"large": LARGE})
    break_second_range(proxy, [MIB], first_byte=bytes([LARGE[8 * MIB] ^ 1]))
    done = prefix.diode.run(f"--in={prefix.location}::s3://data/", code=PRINT_HASH)
    assert done.stdout.strip() == hashlib.sha256(LARGE).hexdigest()
