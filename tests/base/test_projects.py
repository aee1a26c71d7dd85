import subprocess

from gateway.base.projects import branch_at, project_at


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
    subprocess.run(["git", *identity, *map(str, arguments)], cwd=folder, check=True, capture_output=True)


def test_subfolders_and_worktrees_belong_to_their_repository(tmp_path):
    shop = tmp_path / "shop"
    (shop / "src").mkdir(parents=True)
    git(shop, "init", "-b", "trunk")
    git(shop, "commit", "--allow-empty", "-m", "first")
    git(shop, "worktree", "add", "-b", "fix/tax", tmp_path / "tax")
    git(shop, "worktree", "add", "--detach", tmp_path / "loose")
    for folder, branch in {"shop/src": "trunk", "shop/gone": "trunk", "tax": "fix/tax", "loose": None}.items():
        assert project_at(str(tmp_path / folder)) == ("shop", str(shop))
        assert branch_at(str(tmp_path / folder)) == branch


def test_other_folders_are_their_own_projects(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    git(tmp_path, "init")
    assert project_at(str(tmp_path / "notes")).name == "notes"
    assert project_at("C:\\Users\\me\\shop\\") == ("shop", "C:\\Users\\me\\shop")
    assert project_at("/a\0b/c").name == "c"
