"""What a named conversation finds of its links and packages after a reconnect."""

from support.bare import connect
from support.wheels import wheel

SHOW = r"find . -printf '%p %y %l\n' | sort"


def test_links_and_folders_come_back_as_the_code_left_them(anyone):
    for name in "v1/a", "v2/a", "replaced/deep/a", "file":
        anyone.write(f"app/{name}")
    for name in "current", "same", "now-a-folder":
        (anyone.cwd / "app" / name).symlink_to("v1")
    change = """set -e; ln -sfn v2 current; rm -r replaced; ln -s v2 replaced; ln -sf v2/a file
        rm now-a-folder; mkdir now-a-folder; ln -s v1 new"""
    flags = ["--project=app", "--conversation=talk"]
    with connect(anyone, *flags) as client:
        assert client.call("run_shell", command=change)["ok"]
        left = client.call("run_shell", command=SHOW)["stdout"]
        client.close()
    assert "./current l v2\n" in left
    for _ in range(2):
        with connect(anyone, *flags) as client:
            assert client.call("run_shell", command=SHOW)["stdout"] == left
            client.close()


def test_the_model_is_told_that_its_packages_are_gone(diode):
    wheel(diode.cwd / "wheels", "extra")
    flags = ["--packages=wheels", "--conversation=talk"]
    with connect(diode, *flags) as client:
        assert client.call("run_shell", command="pip install -q extra && extra-cli")["ok"]
        client.close()
    with connect(diode, *flags) as client:
        reply = client.python("import extra")
        assert not reply["ok"] and "the packages that you installed are gone" in str(reply["notices"])
