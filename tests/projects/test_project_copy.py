"""What `--project` copies into the work folder, and what it leaves out."""

import os
import shutil
import subprocess

import pytest
from support import PYTHON, marker
from support.diode import resume

LIST = ["sh", "-c", "find . ! -type d | cut -c3- | sort"]


def copied(diode, *flags, project="."):
    return diode.run("--project", project, *flags, command=LIST).stdout.split()


def test_a_package_runs_and_its_results_are_released(anyone):
    anyone.write("src/app/__init__.py", "")
    anyone.write("src/app/words.py", "HELLO = 'hello'")
    anyone.write("scripts/job.py", "from app.words import HELLO\nopen('results/a', 'w').write(HELLO)")
    anyone.run("--project=.", "--out=./results", command=[PYTHON, "scripts/job.py"])
    assert anyone.files("results") == {"a": b"hello"}
    project = anyone.receipt["project"]
    assert (project["path"], project["files"]) == (str(anyone.cwd), 3)
    assert anyone.receipt["work_files"] == []

    # The results are no part of the project, so the digest stays as it is until the code changes.
    anyone.run("--project=.", "--out=./results")
    assert anyone.receipt["project"] == project
    anyone.write("src/app/words.py", "HELLO = 'hallo'")
    anyone.run("--project=.", "--out=./results")
    assert anyone.receipt["project"]["digest"] != project["digest"]


def test_the_copy_is_frozen_writable_and_private(anyone):
    anyone.write("a", "before")
    anyone.write("same")
    code = "pause(); print(open('a').read(), sorted(os.listdir())); open('a', 'w').write('by the code')"
    with anyone.paused("--project=.", code=code) as process:
        anyone.write("a", "after")
        anyone.write("new")
        assert anyone("run", "--project=.", "--", "cat", "a").stdout == "after"
        assert resume(process) == "before ['a', 'same']\n"
    assert (anyone.cwd / "a").read_text() == "after"
    assert [file["path"] for file in anyone.receipt["work_files"]] == ["a"]


def test_paths_in_the_command_are_those_of_a_project_elsewhere(diode):
    diode.write("job.sh", "#!/bin/sh\necho outer", 0o755)
    diode.write("app/real/job.sh", "#!/bin/sh\necho inner; ls real", 0o755)
    diode.write("app/real/other")
    (diode.cwd / "app/link").symlink_to("real")
    (diode.cwd / "app/job.sh").symlink_to("real/job.sh")
    for program in "./job.sh", "link/job.sh":
        assert diode.run("--project=app", command=[program]).stdout == "inner\njob.sh\nother\n"
    done = diode.run("--project=app", command=["cat", "app/real/other"], status=1)
    assert "where app/real/other is real/other" in done.stderr


def test_an_output_in_a_project_elsewhere_is_at_its_path_in_the_project(diode):
    diode.write("app/job.sh", "printf inner > results/a; printf outer > beside/b")
    diode.run("--project=app", "--out=app/results", "--out=beside", command=["sh", "job.sh"])
    assert (diode.files("app/results"), diode.files("beside")) == ({"a": b"inner"}, {"b": b"outer"})


RULES = {
    ".gitignore": "\ufeff*.log\r\n!keep.log\r\n/top\r\nbuild/\r\n!build/back\r\n*.{a,b}\r\n[bad\r\n",
    "sub/.gitignore": "!sub.log\n/only\n**/deep/*.txt\n!global\n",
}
FILES = """a.log keep.log top sub/top build/back sub/build x.a x.{a,b} sub/sub.log sub/b.log sub/only
    sub/x/only sub/x/deep/a.txt sub/x/deep/a.md global sub/global excluded sub/excluded""".split()


def test_it_ignores_what_git_ignores(diode):
    for name in FILES:
        diode.write(name)
    for name, text in RULES.items():
        diode.write(name, text)
    (diode.home / ".config/git").mkdir(parents=True)
    (diode.home / ".config/git/ignore").write_text("global\n")
    outside_a_repository = copied(diode)

    diode.host("git", "init", "-q")

    def by_git(folder):
        listed = diode.host("git", "-C", folder, "ls-files", "--others", "--exclude-standard")
        return sorted(listed.stdout.split())

    assert outside_a_repository == by_git(".")
    assert "keep.log" in outside_a_repository and "a.log" not in outside_a_repository
    diode.write(".git/info/exclude", "excluded\n")
    assert copied(diode) == by_git(".")
    assert copied(diode, project="sub") == by_git("sub")
    # The operator may name a folder that is ignored as a whole.
    assert copied(diode, project="build") == ["back"]
    # Outside a repository, the folders above the project have no say.
    shutil.rmtree(diode.cwd / ".git")
    assert "b.log" in copied(diode, project="sub")


def test_secrets_and_what_belongs_to_the_run_are_left_out(anyone):
    secret = marker()
    secrets = [".env", "deploy/id_rsa", "keys.ini", "real-settings"]
    others = [".git/config", ".aws/credentials", "env/pyvenv.cfg", "pkg/__pycache__/a.pyc", "results/old"]
    for name in secrets + others:
        anyone.write(name, secret)
    (anyone.cwd / "prod.env").symlink_to("real-settings")
    anyone.write(".env.example", "KEY=")
    anyone.write(".gitignore", ".env")
    anyone.env["AWS_SHARED_CREDENTIALS_FILE"] = str(anyone.cwd / "keys.ini")
    anyone.env["S3DIODE_HOME"] = str(anyone.cwd / "state")
    anyone.receipt_path = anyone.write("receipt.json")

    assert copied(anyone, "--out=results") == [".env.example", ".gitignore"]
    assert anyone.receipt["masked"] == sorted(
        str(anyone.cwd / name) for name in [*secrets, ".aws", "prod.env"]
    )
    search = ["sh", "-c", f"grep -rl {secret} . {anyone.cwd}; grep -l {secret} .env; true"]
    done = anyone.run("--project=.", "--out=results", command=search)
    assert done.stdout == "" and "masked, since such files often hold secrets" in done.stderr
    assert ".env\n" in anyone.run("--project=.", "--out=results", "--mount=.env", command=search).stdout
    assert str(anyone.cwd / ".env") not in anyone.receipt["masked"]


def test_a_local_input_is_there_only_as_the_frozen_input(anyone):
    anyone.write("data/a.csv", "frozen")
    anyone.write("data/b.txt")
    script = "ls data/; cat data/a.csv; ! touch data/new"
    done = anyone.run("--project=.", "--in=data", "--include=*.csv", command=["sh", "-c", script])
    assert done.stdout == "a.csv\nfrozen"
    assert anyone.receipt["project"]["files"] == 0


def test_modes_times_and_inner_links_are_kept_and_no_link_is_followed_out(anyone):
    outside = anyone.home / "outside"
    outside.write_text(marker())
    os.utime(anyone.write("bin/tool", "tool", 0o4750), (1e9, 1e9))
    anyone.write("fixed", mode=0o444)
    (anyone.cwd / "bin").chmod(0o710)
    links = {"near": "bin/tool", "full": anyone.cwd / "bin/tool", "loop": "loop", "folder": "bin"}
    links |= {"out": outside, "up": "../home/outside", "home": anyone.home}
    for name, target in links.items():
        (anyone.cwd / name).symlink_to(target)
    os.mkfifo(anyone.cwd / "fifo")

    script = "ls; stat -c %a bin bin/tool fixed; stat -c %Y bin/tool; readlink near; cat full folder/tool"
    done = anyone.run("--project=.", command=["sh", "-c", script])
    assert done.stdout.split() == [
        *["bin", "fixed", "folder", "full", "loop", "near"],
        *["710", "750", "444", "1000000000", "bin/tool", "tooltool"],
    ]
    assert "left out of the project: fifo (it is a socket, FIFO or device), home (it links out" in done.stderr


def test_a_project_that_is_too_large_is_refused_with_its_largest_folders(diode):
    # The files are sparse, and reading them would take far longer than the test may.
    os.truncate(diode.write("models/deep/weights"), 4 << 40)
    os.truncate(diode.write("dump.bin"), 1 << 30)
    diode.write("job.py")
    done = diode.run("--project=.", "--max-work-size=10M", status=125)
    assert "in models/, 1 GiB in dump.bin" in done.stderr and ".gitignore" in done.stderr
    assert diode.receipt["error"]["code"] == "limit"
    diode.write(".gitignore", "models\n*.bin")
    assert copied(diode, "--max-work-size=10M") == [".gitignore", "job.py"]


@pytest.mark.slow
def test_a_project_with_many_files_leaves_room_to_find_the_work_files(diode):
    def fill(folder, count):
        (diode.cwd / folder).mkdir()
        subprocess.run(f"seq {count} | xargs touch", shell=True, cwd=diode.cwd / folder, check=True)

    fill("many", 21_000)
    diode.run("--project=.", command=["sh", "-c", "mkdir many/new; echo > many/new/result"])
    assert [file["path"] for file in diode.receipt["work_files"]] == ["many/new/result"]
    fill("more", 30_000)
    assert "over 50000 files and folders" in diode.run("--project=.", status=125).stderr


def test_folders_that_cannot_be_a_project_are_refused(diode):
    (diode.home / ".aws").mkdir()
    diode.write("app/file")
    for flags, why in [
        ([f"--project={diode.home}"], "it contains the home folder"),
        ([f"--project={diode.home}/.aws"], "it is part of the host's credentials"),
        (["--project=missing"], "there is no such folder"),
        (["--project=app/file"], "there is no such folder"),
        (["--project=app", "--mount=."], "it contains the project"),
    ]:
        assert why in diode.run(*flags, status=125).stderr


def test_an_output_cannot_change_the_projects_code_unannounced(diode):
    diode.write("app/pkg/main.py")
    diode.write("app/.git/hooks/README")
    for flag, why in [
        ("--out=app", "could rewrite it"),
        ("--update=app", "could rewrite it"),
        ("--out=app/.git/hooks", "could rewrite its repository"),
        ("--out=app/pkg", "holds its code"),
    ]:
        assert why in diode.run("--project=app", flag, status=125).stderr
    warning = "a later run could import or execute what is released there"
    for flag in "--out=app/results", "--update=app/pkg":
        assert warning in diode.run("--project=app", flag).stderr
    diode.write("app/.gitignore", "results/")
    for flag in "--out=app/results", "--out=app/results/{run}", "--out=beside":
        assert warning not in diode.run("--project=app", flag).stderr


def test_explain_names_the_project_and_the_packages(diode):
    flags = ["--project=.", "--packages=wheels"]
    text = diode("explain", *flags).stdout
    assert "the project ., copied when it starts" in text and "the packages in wheels" in text
    assert diode.json("explain", *flags)["project"] == "."


@pytest.mark.parametrize(
    ("contents", "cause"), [("private\n".encode("utf-16"), "UTF-16"), (b"build\rprivate\r", "lone CR")]
)
def test_an_ignore_file_that_git_cannot_read_is_refused(diode, contents, cause):
    diode.write("private")
    diode.write(".gitignore", contents)
    done = diode.run("--project=.", command=["ls"], status=125)
    assert cause in done.stderr and done.stdout == ""
