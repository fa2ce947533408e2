"""A system-call filter for bubblewrap.

Namespaces and resource limits leave gaps: root may fork past its limit on processes, and each child gets
the memory limit anew; shared memory is not counted; and the kernel's keyrings are inherited.
"""

import errno
import struct

MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
"""How the kernel names each architecture to a filter."""
_REFUSED = {  # the call's number on each machine, in the order above
    "clone": (56, 220),
    "clone3": (435, 435),
    "fork": (57, None),
    "vfork": (58, None),
    "unshare": (272, 97),
    "ptrace": (101, 117),
    "process_vm_writev": (311, 271),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "io_uring_setup": (425, 425),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "memfd_create": (319, 279),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM
_NUMBER_AT, _MACHINE_AT, _X32_CALLS = 0, 4, 0x40000000


def program(machine: str) -> bytes:
    """Classic BPF. Each step is an operation, the steps to skip if true and if false, and an operand."""
    column, refuse = list(MACHINES).index(machine), (_RETURN, 0, 0, _REFUSE)
    steps = [(_LOAD, 0, 0, _MACHINE_AT), (_IF_EQUAL, 1, 0, MACHINES[machine]), refuse]
    steps += [(_LOAD, 0, 0, _NUMBER_AT), (_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse]
    for numbers in _REFUSED.values():
        if (number := numbers[column]) is not None:
            steps += [(_IF_EQUAL, 0, 1, number), refuse]
    return b"".join(struct.pack("=HBBI", *step) for step in [*steps, (_RETURN, 0, 0, _ALLOW)])
