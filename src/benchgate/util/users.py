"""Who is at this machine, for the record. Nothing checks it."""

import getpass


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "an unnamed user"
