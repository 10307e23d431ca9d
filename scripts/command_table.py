#!/usr/bin/env python3
"""Prints src/command/table.txt from the COMMAND replies of real servers.

Usage: scripts/command_table.py REDIS_8_SERVER VALKEY_9_SERVER REDIS_6_SERVER > src/command/table.txt

Where servers disagree about a command, the first one given wins. The commands of JSON, time
series and the probabilistic types come from module_commands.txt.
"""

from __future__ import annotations

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

# Commands whose key specs are incomplete, or that an option's value can mislead.
KEYS_BY_OPTION = {
    "georadius": "w:range:1:1:1 w:store:6",
    "georadiusbymember": "w:range:1:1:1 w:store:5",
    "migrate": "w:migrate",
    "sort": "r:range:1:1:1 w:store:2",
    "sort_ro": "r:range:1:1:1",
    "xread": "r:streams",
    "xreadgroup": "w:streams",
    "stralgo": "r:stralgo",
}


def read(stream: BinaryIO) -> Any:
    line = stream.readline()
    kind, body = line[:1], line[1:-2].decode()
    if kind == b"*":
        return [read(stream) for _ in range(int(body))]
    if kind == b"$":
        return stream.read(int(body) + 2)[:-2].decode()
    return int(body) if kind == b":" else body


def commands(server: str) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as link:
        path = f"{folder}/socket"
        argv = [server, "--port", "0", "--unixsocket", path, "--save", ""]
        with subprocess.Popen(argv, cwd=folder, stdout=subprocess.DEVNULL) as process:
            try:
                while link.connect_ex(path) and process.poll() is None:
                    time.sleep(0.05)
                link.sendall(b"COMMAND\r\n")
                return list(read(link.makefile("rb")))
            finally:
                process.kill()


def fields(items: list[Any]) -> dict[str, Any]:
    return dict(zip(items[::2], items[1::2], strict=True))


def key_specs(entry: list[Any]) -> Iterator[str]:
    flags, first, last, step = entry[2:6]
    if len(entry) <= 8 or not entry[8]:
        if first:
            yield f"{'w' if 'write' in flags else 'r'}:range:{first}:{last}:{step}"
        return
    for spec in map(fields, entry[8]):
        if "not_key" in spec["flags"]:
            continue
        access = "r" if "RO" in spec["flags"] or "readonly" in flags else "w"
        start = fields(fields(spec["begin_search"])["spec"])["index"]
        find = fields(fields(spec["find_keys"])["spec"])
        if "keynumidx" in find:
            yield f"{access}:counted:{start + find['keynumidx']}:{find['keystep']}"
        else:
            end = find["lastkey"] if find["lastkey"] < 0 else start + find["lastkey"]
            yield f"{access}:range:{start}:{end}:{find['keystep']}"


def rows(entries: list[Any]) -> Iterator[tuple[str, str]]:
    for entry in entries:
        name, arity, flags = entry[0].lower(), entry[1], entry[2]
        categories = {category.lstrip("@") for category in entry[6]}
        categories |= {"write"} if "write" in flags else {"read"} if "readonly" in flags else set()
        # The server gives vector sets no category, so a rule could not name them together.
        categories |= {"vectorset"} if "module" in flags and name.startswith("v") else set()
        keys = KEYS_BY_OPTION.get(name) or " ".join(key_specs(entry))
        yield name, f"{name} {arity} {','.join(sorted(categories)) or '-'} {keys}".rstrip()
        yield from rows(entry[9] if len(entry) > 9 else [])


def module_rows() -> Iterator[tuple[str, str]]:
    for line in Path(__file__).with_name("module_commands.txt").read_text().splitlines():
        if not line or line.startswith("#"):
            continue
        name, listed, *specs = line.split()
        categories = sorted(listed.split(","))
        first = f"{'w' if 'write' in categories else 'r'}:range:1:1:1"
        keys = "" if specs == ["-"] else " ".join(specs) or first
        # The arity is -1, "any", because older versions of these modules declare none.
        yield name, f"{name} -1 {','.join(categories)} {keys}".rstrip()


def main() -> None:
    table = {"sentinel": "sentinel -2 admin,dangerous,slow"}  # only a Sentinel lists it
    table |= dict(module_rows())
    for server in sys.argv[1:]:
        table = dict(rows(commands(server))) | table
    print("# Made by scripts/command_table.py. Columns: name, arity, ACL categories, key specs.")
    for name in sorted(table.keys() - {"post", "host:"}):
        print(table[name])


if __name__ == "__main__":
    main()
