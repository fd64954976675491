"""examples/large-table does what its README says."""

import os
import re
import shutil
import sys

import deltalake
import pytest
from support import KEY, ROOT, SECRET
from support.s3 import needs_minio
from support.stage import MIB, bytes_asked, is_block_read

EXAMPLE = ROOT / "examples/large-table"


@needs_minio
@pytest.mark.slow
def test_it_answers_from_a_table_twenty_times_its_cache(diode, bucket, stage, proxy, endpoint):
    shutil.copytree(EXAMPLE, diode.cwd, dirs_exist_ok=True)
    readme = (EXAMPLE / "README.md").read_text()
    script = re.search(r"```sh\n(.*?)```", readme, re.DOTALL)[1]
    script = script.replace("my-lake", bucket.name).replace("my-private", stage.name)
    make, run = script.split("\n", 1)
    folders = [os.path.dirname(sys.executable), os.path.dirname(diode.binary), diode.env["PATH"]]
    diode.env.update(PATH=os.pathsep.join(folders), AWS_ALLOW_HTTP="true")
    diode.host("sh", "-c", f"AWS_ENDPOINT_URL={endpoint} {make}")

    for is_first in True, False:
        printed = diode.host("sh", "-c", run).stdout.strip()
        assert f"The run prints `{printed}`" in readme
        used = diode.json("runs", "show", "last")["inputs"]["stage"]
        assert used["bytes"] >= 20 * 8 * MIB
        assert used["copied_bytes"] == (used["bytes"] if is_first else 0)
        assert sum(map(bytes_asked, filter(is_block_read, proxy.take()))) < used["bytes"] / 10

    options = {"endpoint": endpoint, "access_key_id": KEY, "secret_access_key": SECRET, "allow_http": "true"}

    def read(name, columns):
        table = deltalake.DeltaTable(f"{bucket}/{name}/", storage_options=options)
        return table.to_pyarrow_table(columns=columns).to_pandas()

    totals = read("trips", ["city", "cents"]).groupby("city")["cents"].sum()
    answers = read("answers", ["city", "cents_sum"])
    assert answers.values.tolist() == [[totals.idxmax(), totals.max()]] * 2
