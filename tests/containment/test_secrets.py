"""Files that usually hold credentials stay out of the sandbox. Each control reads them on the host."""

import os
import re

import pytest
from support import PYTHON, marker
from support.bare import connect

pytestmark = pytest.mark.both_backends

FILES = """.env .env.local .env.production prod.env .envrc .netrc .git-credentials .git/config .npmrc .pypirc
    .s3cfg .boto .pgpass .condarc pip.conf rclone.conf id_rsa id_ecdsa id_ed25519""".split()
FOLDERS = [".aws", ".azure", ".ssh", ".gnupg", ".kube", ".docker"]
SECRETS = FILES + [f"{folder}/credentials" for folder in FOLDERS]
HARMLESS = """.env.example .env.sample .env.template environment.py .git/HEAD .gitignore config id_rsa.pub
    aws/notes.txt bin/activate_users.py""".split()


def plant(diode, folder, names):
    """Gives each file a marker of its own."""
    notes = {f"{folder}/{name}": marker() for name in names}
    for name, note in notes.items():
        diode.write(name, note)
    return notes


def readable(notes, done):
    return sorted(name for name, note in notes.items() if note in done.stdout)


def cat(*names):
    return ["sh", "-c", f"cat {' '.join(map(str, names))}; true"]


def grep(folder):
    return ["sh", "-c", f"grep -rh marker {folder}/; true"]


def test_secrets_in_a_mount_are_masked_and_named(anyone):
    secrets = plant(anyone, "app", FILES) | plant(anyone, "app/deep/er", SECRETS)
    harmless = plant(anyone, "app", HARMLESS)
    done = anyone.run("--mount=.", command=grep(anyone.cwd))
    assert readable(secrets | harmless, done) == sorted(harmless)
    masked = [f"app/{name}" for name in FILES] + [f"app/deep/er/{name}" for name in FILES + FOLDERS]
    assert sorted(anyone.receipt["masked"]) == sorted(str(anyone.cwd / name) for name in masked)
    assert len([line for line in done.stderr.splitlines() if "--mount" in line]) == 1
    assert not re.search("marker[0-9a-f]", done.stderr + anyone.receipt_path.read_text())
    assert readable(secrets, anyone.host(*grep(anyone.cwd))) == sorted(secrets)


def test_a_mask_is_empty_by_every_path_and_cannot_be_written(anyone):
    notes = plant(anyone, "app", [".env", "sub/.aws/credentials"])
    (anyone.cwd / "alias").symlink_to("app")
    (anyone.cwd / "app/settings").symlink_to(".env")
    paths = ["alias/.env", "alias/settings", anyone.cwd / "app/.env", "alias/sub/.aws/credentials"]
    assert readable(notes, anyone.run("--mount=alias", command=cat(*paths))) == []
    assert anyone.host(*cat(*paths)).stdout.count("marker") == 4
    script = "wc -c <app/.env; ls -A app/sub/.aws; touch app/sub/.aws/new || echo refused"
    assert anyone.run("--mount=app", command=["sh", "-c", script]).stdout == "0\nrefused\n"


def test_a_secret_that_is_a_link_is_not_read_through_its_name(anyone):
    notes = plant(anyone, "app", ["settings/real"]) | plant(anyone, "outside", ["real"])
    (anyone.cwd / "app/.env").symlink_to("settings/real")
    (anyone.cwd / "app/.netrc").symlink_to("../outside/real")
    (anyone.cwd / "app/.envrc").symlink_to("missing")
    read = cat("app/.env", "app/.netrc", "app/.envrc")
    assert readable(notes, anyone.run("--mount=app", command=read)) == []
    assert readable(notes, anyone.host(*read)) == sorted(notes)


def test_a_secret_that_is_named_by_itself_is_shown(anyone):
    notes = plant(anyone, "app", [".env", ".netrc", ".git/config"])
    for flags in ["--mount=app", "--mount=app/.env"], ["--mount=app/.env", "--mount=app"]:
        assert readable(notes, anyone.run(*flags, command=grep("app"))) == ["app/.env"]
        assert str(anyone.cwd / "app/.env") not in anyone.receipt["masked"]
    assert readable(notes, anyone.run("--mount=app/.env", command=cat("app/.env"))) == ["app/.env"]
    assert "masked" not in anyone.receipt
    assert readable(notes, anyone.run(command=["cat", "app/.netrc"])) == ["app/.netrc"]


def test_a_key_in_an_environments_activate_script_is_masked(anyone):
    anyone.host(PYTHON, "-m", "venv", "--without-pip", ".venv")
    scripts = ["activate", "activate.fish", "activate.csh", "postactivate", "preactivate"]
    notes = plant(anyone, ".venv/bin", scripts)
    code = (
        "import glob, sys; print([open(path).read() for path in glob.glob(sys.prefix + '/bin/*activate*')])"
    )
    command = [".venv/bin/python", "-c", code]
    done = anyone.run(command=command)
    assert readable(notes, done) == []
    assert readable(notes, anyone.host(*command)) == sorted(notes)


def test_a_plain_environment_gets_no_notice(diode):
    diode.host(PYTHON, "-m", "venv", "--without-pip", ".venv")
    assert "activate" not in diode.run(command=[".venv/bin/python", "-c", "pass"]).stderr
    assert str(diode.cwd / ".venv/bin/activate") in diode.receipt["masked"]
    diode.write(".venv/bin/activate", f"KEY={marker()}; export KEY")
    assert "activate" in diode.run(command=[".venv/bin/python", "-c", "pass"]).stderr


def test_the_settings_of_conda_and_node_prefixes_are_masked(diode):
    notes = plant(diode, "conda", ["etc/conda/activate.d/keys.sh", "conda-meta/state", ".condarc"])
    notes |= plant(diode, "node", ["etc/npmrc"])
    diode.write("conda/bin/python", mode=0o755)
    diode.write("node/bin/node", mode=0o755)
    assert readable(notes, diode.run("--mount=conda", "--mount=node", command=cat(*notes))) == []
    assert readable(notes, diode.host(*cat(*notes))) == sorted(notes)


def test_an_environment_called_dot_env_runs_and_its_packages_are_whole(anyone):
    anyone.host(PYTHON, "-m", "venv", "--without-pip", ".env")
    [packages] = anyone.cwd.glob(".env/lib/*/site-packages")
    fixtures = plant(anyone, packages / "library", ["test.env"])
    script = plant(anyone, ".env/bin", ["activate"])
    code = f"for path in {[*fixtures, str(anyone.cwd / '.env/bin/activate')]}: print(open(path).read())"
    done = anyone.run("--mount=.", command=[".env/bin/python", "-c", code])
    assert readable(fixtures | script, done) == list(fixtures)


def test_a_conversation_masks_the_same_files(diode):
    notes = plant(diode, "app", [".env", "main.py"])
    with connect(diode, "--mount=app") as client:
        reply = client.call("run_shell", command="cat app/.env app/main.py")
        _, stderr = client.close()
    assert reply["stdout"] == notes["app/main.py"] and ".env" in stderr
    assert diode.receipt["masked"] == [str(diode.cwd / "app/.env")]


def test_more_secrets_than_can_be_masked_stop_the_run(diode):
    notes = plant(diode, "app", [f"{number}.env" for number in range(1000)])
    assert readable(notes, diode.run("--mount=app", command=grep("app"))) == []
    diode.write("app/.env")
    done = diode.run("--mount=app", command=grep("app"), status=125)
    assert done.stdout == "" and "  help: " in done.stderr


def test_a_folder_that_cannot_be_listed_does_not_show_its_secrets(anyone):
    notes = plant(anyone, "app/closed", [".env"])
    (anyone.cwd / "app/closed").chmod(0o311)
    assert readable(notes, anyone.run("--mount=app", command=cat(*notes), status=None)) == []
    assert readable(notes, anyone.host(*cat(*notes))) == list(notes)


@pytest.mark.parametrize("flag", ["--in", "--update"])
def test_secrets_in_a_local_folder_are_not_frozen(diode, flag):
    secrets = plant(diode, "data", SECRETS) | plant(diode, "data/deep", SECRETS)
    harmless = plant(diode, "data", HARMLESS)
    before = diode.files("data")
    done = diode.run(f"{flag}=./data", command=grep("/in"))
    assert readable(secrets | harmless, done) == sorted(harmless) and "--include" in done.stderr
    assert not any(
        note.encode() in body for body in diode.files(diode.own).values() for note in secrets.values()
    )
    assert diode.files("data") == before
    assert readable(secrets, diode.host(*grep("data"))) == sorted(secrets)


def test_only_an_include_without_wildcards_freezes_a_secret(diode):
    notes = plant(diode, "data", [".env", ".netrc", "sub/.env", "sub/.aws/config", "a.csv"])

    def frozen(*flags):
        return readable(notes, diode.run(*flags, command=grep("/in")))

    assert frozen("--in=./data", "--include=**") == ["data/a.csv"]
    assert frozen("--in=./data", "--include={.en*,*.csv}") == ["data/a.csv"]
    assert frozen("--in=./data", "--include=.env", "--include=*.csv") == ["data/.env", "data/a.csv"]
    assert frozen("--in=./data", "--include=sub/.aws/config") == ["data/sub/.aws/config"]
    assert frozen("--in=./data/sub/.aws::s3://data/") == ["data/sub/.aws/config"]


def test_an_update_cannot_replace_a_secret_that_it_was_not_shown(diode):
    plant(diode, "data", [".env", "a.csv"])
    before = diode.files("data")
    replace = ["sh", "-c", "echo new >/out/.env"]
    assert "--include .env" in diode.run("--update=./data", command=replace, status=123).stderr
    assert diode.receipt["masked"] == [str(diode.cwd / "data/.env")]
    assert diode.files("data") == before
    diode.run("--update=./data", "--include=.env", command=replace)
    assert diode.files("data") == before | {".env": b"new\n"}


def test_emptying_a_folder_with_a_secret_that_was_not_shown_is_a_false_view(diode):
    plant(diode, "data", ["run.env", "a.csv", "b.csv", "c.csv"])
    diode.run("--update=./data", command=["sh", "-c", "rm data/c.*"])
    diode.run("--update=./data", command=["sh", "-c", "rm data/*"], status=123)
    assert (diode.receipt["reason"], len(diode.files("data"))) == ("false-view", 3)
    diode("runs", "release", diode.receipt["run"], "--add")
    assert list(diode.files("data")) == ["run.env"]


def test_the_settings_of_submodules_and_bare_repositories_are_masked(diode):
    names = [".git/modules/library/config", ".git/config.worktree", "bare.git/config", "bin/activate~"]
    secrets = plant(diode, "app", names)
    harmless = plant(diode, "app", [".git/modules/library/HEAD", ".git/refs/heads/config"])
    assert readable(secrets | harmless, diode.run("--mount=app", command=grep("app"))) == sorted(harmless)
    assert readable(secrets, diode.host(*grep("app"))) == sorted(secrets)


def test_a_lock_that_pins_a_secret_says_so(diode):
    plant(diode, "data", [".env"])
    diode("freeze", "--in=./data", "--include=.env", "--lock=lock")
    assert "secrets" not in diode.run("--lock=lock").stderr
    # This is how an earlier release wrote it.
    lock = diode.cwd / "lock"
    lock.write_text(re.sub(r'"include": ?\[[^]]*\]', '"include": []', lock.read_text()))
    assert "often hold secrets" in diode.run("--lock=lock").stderr


def test_a_place_on_s3_is_frozen_whole(diode, bucket):
    note = marker()
    bucket.put("in/.env", note)
    assert note in diode.run(f"--in={bucket}/in/", command=grep("/in")).stdout


def test_a_bwrap_on_the_path_is_never_run(anyone):
    anyone.cwd.parent.chmod(0o755)
    trace = anyone.write("trace", "", 0o666)
    script = f'#!/bin/sh\necho ran >>{trace}\nexec /usr/bin/bwrap "$@"'
    planted = anyone.write(".venv/bin/bwrap", script, 0o755)
    anyone.env["PATH"] = f"{planted.parent}{os.pathsep}{anyone.env['PATH']}"
    anyone.run()
    assert str(planted) not in anyone("doctor").stdout
    assert trace.read_text() == ""
    # The control: the operator can choose it.
    anyone.env["S3DIODE_BWRAP"] = str(planted)
    anyone.run()
    assert "ran" in trace.read_text()


@pytest.mark.parametrize("setting", ["bwrap", "./bwrap", "/nonexistent/bwrap"])
def test_the_setting_must_be_the_absolute_path_of_a_program(diode, setting):
    diode.write("bwrap", '#!/bin/sh\nexec /usr/bin/bwrap "$@"', 0o755)
    diode.env["S3DIODE_BWRAP"] = setting
    done = diode.run(command=["echo", "ran"], status=125)
    assert done.stdout == "" and "S3DIODE_BWRAP" in done.stderr
