"""How `environment: local` calls bubblewrap. A plan's check starts its sandbox in the same way."""

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PROGRAMS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_ETC = ("alternatives", "ld.so.cache", "passwd", "group", "nsswitch.conf", "ssl/certs", "terminfo")


def options(*also_shown: str) -> list[str]:
    """Return the options that isolate a sandbox and show it the host's programs, read-only.

    They never bind `/`. That remounts each of the host's mounts, and fails if one goes away meanwhile,
    as a container's does when it stops.
    """
    argv = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    argv += ["--uid", "0", "--gid", "0", "--proc", "/proc", "--dev", "/dev", "--setenv", "PATH", PATH]
    for path in (*_PROGRAMS, *(f"/etc/{name}" for name in _ETC), *also_shown):
        argv += ["--ro-bind-try", path, path]
    return argv
