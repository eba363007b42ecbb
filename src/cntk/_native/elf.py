"""Placing an x86-64 object file in executable memory. LLVM's loader does the same, but takes long to import."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import struct
import sys
from typing import NamedTuple

_SYMBOLS, _RELOCATIONS, _NO_BITS = 2, 4, 8
_WRITTEN, _LOADED = 1, 2
_X86_64, _FUNCTION = 62, 2
_RELATIVE = (2, 4)
"""R_X86_64_PC32 and R_X86_64_PLT32, which are the same for a symbol of the file itself."""


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    target: int
    alignment: int
    entry_size: int


def link(code: bytes) -> tuple[bytes, int] | None:
    """An image that runs from any page, and where its one function begins. None if the file needs more than that."""
    if code[:6] != b"\x7fELF\2\1" or struct.unpack_from("<H", code, 18) != (_X86_64,):
        return None
    table, size, count = struct.unpack_from("<Q10xHH", code, 40)
    sections = [_Section._make(struct.unpack_from("<IIQQQQIIQQ", code, table + at * size)) for at in range(count)]
    contents = [code[section.offset : section.offset + section.size] for section in sections]
    image, starts = bytearray(), dict[int, int]()
    for index, section in enumerate(sections):
        if section.flags & _LOADED:
            if section.flags & _WRITTEN or section.kind == _NO_BITS:
                return None
            image += bytes(-len(image) % max(section.alignment, 1))
            starts[index] = len(image)
            image += contents[index]
    symbols = list(struct.iter_unpack("<4xBxHQ8x", contents[[each.kind for each in sections].index(_SYMBOLS)]))
    for section, content in zip(sections, contents, strict=True):
        if section.kind == _RELOCATIONS and section.target in starts:
            for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", content):
                (_, home, value), place = symbols[symbol], starts[section.target] + offset
                if kind not in _RELATIVE or home not in starts:
                    return None
                struct.pack_into("<i", image, place, starts[home] + value + addend - place)
    entries = [starts[home] + value for info, home, value in symbols if info & 15 == _FUNCTION and home in starts]
    return (bytes(image), entries[0]) if len(entries) == 1 else None


if sys.platform == "win32":
    _COMMIT_AND_RESERVE, _READ_WRITE, _READ_EXECUTE = 0x3000, 0x04, 0x20

    def place(image: bytes) -> int:
        """The address of an executable copy. It is never freed, as a thread may run it while Python shuts down."""
        system, size = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.c_size_t(len(image))
        system.VirtualAlloc.restype = ctypes.c_void_p
        if start := system.VirtualAlloc(None, size, _COMMIT_AND_RESERVE, _READ_WRITE):
            ctypes.memmove(start, image, len(image))
            if system.VirtualProtect(ctypes.c_void_p(start), size, _READ_EXECUTE, ctypes.byref(ctypes.c_ulong())):
                return start
        raise ctypes.WinError(ctypes.get_last_error())

else:

    @functools.cache
    def _libc() -> ctypes.CDLL:
        libc, pointer, size = ctypes.CDLL(None, use_errno=True), ctypes.c_void_p, ctypes.c_size_t
        libc.mmap.argtypes = [pointer, size, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
        libc.mmap.restype, libc.mprotect.argtypes = ctypes.c_ssize_t, [pointer, size, ctypes.c_int]
        return libc

    def place(image: bytes) -> int:
        """The address of an executable copy. It is never freed, as a thread may run it while Python shuts down."""
        libc, size = _libc(), len(image)
        start = libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)
        if start != -1:
            ctypes.memmove(start, image, size)
            if not libc.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
                return start
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
