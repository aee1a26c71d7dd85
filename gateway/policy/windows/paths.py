"""Windows paths as the POSIX paths that rules are written in."""

import posixpath
import re

from gateway.policy.actions import Place

DRIVE = re.compile(r"(?:[\\/]{2}[?.][\\/])?([A-Za-z]):(?=[\\/]|$)")
_MOUNTED_DRIVE = re.compile(r"(?:/cygdrive)?/([A-Za-z])(?=/|$)")  # Git Bash, Cygwin
_HIVE = re.compile(r"(?i)(?:registry::)?(hklm|hkcu|hkcr|hku|hkey_\w+|cert)(?::|(?=/))")
_HIVES = {"hkey_local_machine": "hklm", "hkey_current_user": "hkcu", "hkey_classes_root": "hkcr", "hkey_users": "hku"}
_TEMPORARY = re.compile(r"(?i)/(?:users/[^/]+/appdata/local/|windows/)?te?mp(?=/|$)")
_HOME = re.compile(r"(?i)/users/[^/]+")
_SYSTEM = re.compile(r"(?i)/(windows|program files( \(x86\))?|programdata)(/.*)?")
# Where these point on a usual installation.
_FOLDERS = {
    **dict.fromkeys(("home", "userprofile", "homepath"), "~"),
    **dict.fromkeys(("temp", "tmp", "tmpdir"), "/tmp"),
    **dict.fromkeys(("systemroot", "windir"), "C:/Windows"),
    "appdata": "~/AppData/Roaming",
    "localappdata": "~/AppData/Local",
    "onedrive": "~/OneDrive",
    "homedrive": "",
    "systemdrive": "C:",
    "programfiles": "C:/Program Files",
    "programfiles(x86)": "C:/Program Files (x86)",
    "programdata": "C:/ProgramData",
    "comspec": "cmd",
}


def known_folder(variable: str, home: str) -> str | None:
    folder = _FOLDERS.get(variable.lower())
    return folder.replace("~", home) if folder else folder


def neutral(path: str, home: str) -> str:
    """Any user's folder is home, a drive's root is `/`, and the rest of drive D is beneath `/mnt/d`."""
    path = path.replace("\\", "/")
    if path == "~" or path.startswith("~/"):
        return home + path[1:]
    hive = _HIVE.match(path)
    if hive:
        name = hive[1].lower()
        return f"/registry/{_HIVES.get(name, name)}/{path[hive.end() :].lower()}"
    drive = DRIVE.match(path)
    if not drive:
        return path
    rest = "/" + posixpath.normpath("/" + path[drive.end() :]).lstrip("/")
    if rest in ("/", "/*", "/*.*"):
        return rest[:2]
    if rest.lower() == "/users":
        return "/Users"
    for pattern, folder in ((_TEMPORARY, "/tmp"), (_HOME, home)):
        if match := pattern.match(rest):
            return folder + rest[match.end() :]
    return f"/mnt/{drive[1].lower()}{rest.lower() if _SYSTEM.fullmatch(rest) else rest}"


def from_posix(path: str, place: Place) -> str:
    """A path given to a POSIX program or to a file tool, where a backslash is usually a letter like any other."""
    mounted = _MOUNTED_DRIVE.match(path) if place.windows else None
    if mounted:
        path = f"{mounted[1]}:{path[mounted.end() :]}"
    return neutral(path, place.home) if place.windows or DRIVE.match(path) else path


def place_at(workspace: str, home: str) -> Place:
    if not DRIVE.match(workspace):
        return Place(workspace, home, workspace)
    folder = neutral(workspace, home)
    return Place(folder, home, folder, windows=True)
