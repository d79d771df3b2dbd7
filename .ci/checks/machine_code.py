"""Assembles PTX for sm_90, and counts its machine instructions."""

import re
import subprocess
import tempfile
from collections import defaultdict


def measure(ptx):
    """For each kernel in a file: its hot instructions, its largest loop's, its registers and its spills."""
    with tempfile.NamedTemporaryFile() as cubin:
        log = run("ptxas", "-v", "-arch=sm_90", "-o", cubin.name, ptx).stderr
        listing = run("nvdisasm", "-c", cubin.name).stdout
    figures = {}
    for section in re.split(r"\n\s*\.section\s+\.text\.", listing)[1:]:
        name = section.split(",")[0]
        usage = rf"entry function '{name}'.*?(\d+) bytes spill stores.*?Used (\d+) registers"
        if found := re.search(usage, log, re.DOTALL):
            figures[name] = count(section) | {"spills": int(found[1]), "registers": int(found[2])}
    return figures


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"{command}: {done.stderr}"
    return done


def count(section):
    """An instruction is hot if the kernel can go on from it to its end, and not only to a trap."""
    code, labels = [], {}
    for line in section.splitlines():
        if label := re.match(r"(\S+):$", line):
            labels[label[1]] = len(code)
        elif found := re.match(r"\s+/\*[0-9a-f]+\*/\s+(@\S+ )?\s*([A-Z0-9_]+)(.*);", line):
            code.append(found.groups())

    before, due, jumps_back = defaultdict(list), [], []
    for at, (guard, opcode, rest) in enumerate(code):
        if opcode in ("EXIT", "RET", "BRX"):
            due.append(at)
        is_conditional = guard or (opcode == "BRA" and "," in rest)
        if is_conditional or opcode not in ("BRA", "EXIT", "RET", "BPT", "BRX"):
            before[at + 1].append(at)
        if opcode == "BRA":
            target = labels[re.search(r"`\((.*)\)", rest)[1]]
            before[target].append(at)
            jumps_back += [range(target, at + 1)] * (target < at)
    hot = set()
    while due:
        if (at := due.pop()) not in hot:
            hot.add(at)
            due += before[at]
    loops = [len(hot.intersection(loop)) for loop in jumps_back if loop[-1] in hot]
    return {"hot": len(hot), "loop": max(loops, default=0)}
