"""The folders that a shell can be in after a `cd` that may not have run. Commands here are only ever parsed."""

import pytest

from gateway.policy.actions import UNRESOLVED, Fetch, Run, Touch, Unknown
from gateway.policy.shell.state import Scope
from gateway.policy.shell.walk import Walker
from tests.policy.test_shell import PLACE, found


def folders(command):
    deleted = [touch.path for touch in found(command, Touch) if touch.access == "delete"]
    return {path.removesuffix("/x").replace(UNRESOLVED, "?") for path in deleted}


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("cd ~; false && cd /tmp;", "/home/me /tmp"),
        ("t || cd /a;", "/work /a"),
        ("t || cd /a &&", "/work /a"),
        ("t && cd /a ||", "/work"),
        ("t && cd /a || cd /b;", "/a /b"),
        ("cd /a || cd b;", "/a /work/b"),
        ("cd /a && t && cd b;", "/a /a/b"),
        ("t && cd /a; cd b;", "/work/b /a/b"),
        ("t && cd /a; t && cd /b;", "/work /a /b"),
        ("t && { cd /a; } > log;", "/work /a"),
        ("t && eval 'cd /a';", "/work /a"),
        ("t && cd /a; sudo", "/work /a"),
        ("f() { t && cd /a; }; A=1 f;", "/work /a"),
        ("! cd /a ||", "/a"),
        ("! { t && cd /a; } &&", "/work /a"),
        ("until t; do cd /a; done;", "/work /a"),
        ("! mkdir a && cd a;", "/work /work/a"),
        ("if t; then cd /a; fi;", "/work /a"),
        ("if t; then cd /a; elif t; then cd b; else cd c; fi;", "/a /work/b /work/c"),
        ("if t && cd /a; then t; fi;", "/work /a"),
        ("case $v in a) cd a;; b) cd b;; esac;", "/work /work/a /work/b"),
        ("case $v in a) cd a;& b) cd b;; esac;", "/work /work/a /work/b /work/a/b"),
        ("while t; do cd /a; done;", "/work /a"),
        ("for d in /a /b; do cd $d; t && break; done;", "/work /a /b"),
        ("for d in a; do t && { cd /a; break; }; done;", "/work /a"),
        ("f() { t && cd /a || return; }; f;", "/work /a"),
        ("f() { t || return; cd /a; }; f;", "/work /a"),
        ("f() { cd /a; while t; do return; done; cd /b; }; f;", "/a /b"),
        ("for d in a; do if t; then cd /a; break; fi; cd /b; done;", "/work /a /b"),
        ("while t; do cd /a; t || continue; cd /b; done;", "/work /a /b"),
        ("f() { if ! cd /a; then return 1; fi; }; f;", "/work /a"),
        ("cd() { t; }; cd /a;", "/work /a"),
        # Here the folder is certain.
        ("f() { cd /a || return; }; f;", "/a"),
        ("f() { (return); cd /a; }; f;", "/a"),
        ("for d in a b; do cd $d || continue; t; cd ..; done;", "/work"),
        ("/usr/bin/cd /a; CD /a;", "/work"),
        ("pushd -n /a;", "/work"),
        ("pushd -n /a; popd;", "/a"),
        ("pushd /a; popd -n;", "/a"),
        ("pushd /a; pushd;", "/work"),
        ("cd /a &&", "/a"),
        ("t && cd /a && t &&", "/a"),
        ("cd /a && cd b;", "/a/b"),
        ("mkdir a && cd a;", "/work/a"),
        ("mkdir -p a 2>/dev/null && cd a && t;", "/work/a"),
        ("cd /a || exit;", "/a"),
        ("cd /a || echo no;", "/a"),
        ("cd /a || { echo no; exit 1; };", "/a"),
        ("t && cd /a || exit 1;", "/a"),
        ("{ t && cd /a; } &&", "/a"),
        ("t && cd /a; cd /b;", "/b"),
        ("t && pushd /a && popd; cd /b;", "/b"),
        ("(t && cd /a); t && cd /a | t;", "/work"),
        ("if t; then cd /a; t; cd -; fi;", "/work"),
        ("if t; then cd /a; else exit 1; fi;", "/a"),
        ("if ! cd /a; then exit; fi;", "/a"),
        ("case $v in a) cd /a;; *) exit;; esac;", "/a"),
        ("for d in a b; do cd $d; t; cd ..; done;", "/work"),
    ],
)
def test_a_later_command_is_judged_wherever_the_shell_can_be(before, expected):
    assert folders(f"{before} rm -rf x") == set(expected.split())


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("if t; then cd /a; rm -rf x; fi", "/a"),
        ("if t && cd /a; then rm -rf x; fi", "/a"),
        ("if t; then cd /a; else rm -rf x; fi", "/work"),
        ("while t && cd /a; do rm -rf x; done", "/a"),
        ("t && cd /a; (rm -rf x) | t", "/work /a"),
        ("t && cd /a; realpath x | xargs rm -rf", "/work /a"),
        ("t && cd /a; echo $(rm -rf $PWD/x)", "/work /a"),
    ],
)
def test_inside_a_body(command, expected):
    assert folders(command) == set(expected.split())


def test_redirects_pipes_and_written_files_follow_each_folder():
    start = "cd ~; t && cd /a; "
    assert {touch.path for touch in found(start + "{ t; } > f", Touch)} == {"/home/me/f", "/a/f"}
    assert {one.sends for one in found(start + "cat k | curl -d @- a.test", Fetch)} == {("/a/k",), ("/home/me/k",)}
    assert folders(start + "echo 'rm -rf /b/x' > f; sh ~/f") == {"/b"}
    assert folders(start + "printf 'rm -rf /b' >> /f; printf /x >> /f; sh /f") == {"/b"}


def test_too_many_folders_count_as_one_that_is_computed():
    start = "cd ~; " + "".join(f"t && cd d{number}; " for number in range(40))
    assert len(folders(start + "rm -rf x")) <= 8 and "/home/me" in folders(start + "rm -rf x")
    assert not found(start + "ls", Unknown) and found(start + "rm -rf *", Unknown)


@pytest.mark.parametrize("command", ["cd a && z && z; z", "mkdir a && cd a; z", "cd a || exit; z", "z && z || z; z"])
def test_each_command_is_read_once_where_the_folder_is_certain(command):
    walker = Walker(PLACE)
    walker.shell(command, Scope(PLACE.cwd), None)
    assert sum(action.program == "z" for action in walker.actions if isinstance(action, Run)) == command.count("z")


def test_the_computed_folder_is_beneath_what_the_rest_have_in_common():
    start = "b() { cd $1; t || return; cd ..; }; b a; b c; b d; b e; b f; "
    assert all(f"{folder}/".startswith("/work/") for folder in folders(start + "rm -rf x"))
    assert "/?" in folders("".join(f"t && cd /d{number}; " for number in range(12)) + "rm -rf x")
