"""A stage under `serve`, and under the Python package."""

import subprocess

import pytest
from support import ROOT, TOOLS
from support.package import sandbox  # noqa: F401
from support.s3 import needs_minio
from support.serve import TOKEN, s3_of, serve

pytestmark = needs_minio

HELM = TOOLS / "kube/bin/helm"


def test_runs_and_shared_freezes_read_from_the_stage(diode, bucket, stage):
    bucket.put("in/a", b"first")
    places = [f"--allow-in={bucket}/in/", f"--allow-out={bucket}/out/"]
    with serve(diode, *places, stage.flag) as server:
        freeze = server.client.freeze(f"{bucket}/in/")
        bucket.put("in/a", b"second")
        shared = [server.client.create_run(freeze=freeze) for _ in range(2)]
        own = server.client.create_run(f"{bucket}/in/", f"{bucket}/out/")
        freeze.delete()
        for run, expected in zip([*shared, own], [b"first", b"first", b"second"], strict=True):
            assert s3_of(run.env).get_object(Bucket=bucket.name, Key="in/a")["Body"].read() == expected
            assert stage.name not in str(run.env)
        s3_of(own.env).copy_object(Bucket=bucket.name, Key="out/a", CopySource=f"{bucket.name}/in/a")
        own.release()
        assert bucket.contents("out/") == {"out/a": b"second"}
        assert server.ask("GET", f"/v1/runs/{own.id}").json()["inputs"]["stage"]["url"] == stage.url
        assert len(stage.copies()) == 2

        for body, status in [
            ({"input": [{"from": stage.url}]}, 403),
            ({"output": [{"to": stage.url}]}, 403),
            ({"stage": f"{bucket}/out/"}, 400),
        ]:
            assert server.ask("POST", "/v1/runs", body).status == status

        stage.make_public()
        refused = server.ask("POST", "/v1/runs", {"input": [{"from": f"{bucket}/in/"}]})
        assert refused.status == 403 and "callers without credentials" in refused.json()["message"]


@pytest.mark.parametrize(
    "flag, cause",
    [
        ("--allow-in=s3://private/in/::s3://data/", "shares its bucket"),
        ("--allow-out=s3://Private/out/", "shares its bucket"),
        ("--ttl=5d", "could outlast its copies"),
    ],
)
def test_a_server_that_could_misuse_its_stage_does_not_start(diode, proxy, flag, cause):
    token = diode.write("token", TOKEN)
    ports = ["--listen=127.0.0.1:0", "--control=127.0.0.1:0", f"--token-file={token}"]
    assert cause in diode("serve", *ports, "--stage=s3://private/stage/", flag, status=125).stderr
    assert proxy.take() == []


@pytest.mark.skipif(not HELM.exists(), reason="Helm comes from conda-forge")
def test_the_chart_passes_its_stage_on(tmp_path):
    def render(*values):
        command = [HELM, "template", "a", ROOT / "deploy/chart", "--set=image=a,tokenSecret=a", *values]
        return subprocess.check_output(command, env={"HOME": str(tmp_path)}, text=True)

    assert "--stage" not in render()
    assert '- "--stage=s3://private/stage/"' in render("--set=stage=s3://private/stage/")


def test_the_python_package_takes_a_stage(sandbox, bucket, stage):  # noqa: F811
    bucket.put("in/a", b"input")
    with sandbox(inputs=f"{bucket}/in/", stage=stage.url) as box:
        assert box.run_shell(f"cat /in/{bucket.name}/in/a").stdout == "input"
    assert len(stage.copies()) == 1
