"""Assembles PTX for sm_90, and counts its machine instructions."""

import re
import subprocess
import tempfile
from collections import defaultdict


def measure(ptx):
    """For each kernel in a file: its instructions (hot, in its largest loop, all), registers and spills."""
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
    """An instruction is hot if a converged warp can reach it, and go on from it to the kernel's end.

    That leaves out what leads only to a trap, and the copy of each shuffle that a diverged warp takes.
    """
    code, labels = [], {}
    for line in section.splitlines():
        if label := re.match(r"(\S+):$", line):
            labels[label[1]] = len(code)
        elif found := re.match(r"\s+/\*[0-9a-f]+\*/\s+(@\S+ )?\s*([A-Z0-9_]+)(.*);", line):
            code.append(found.groups())

    after, before, ends, jumps_back = defaultdict(list), defaultdict(list), [], []
    for at, (guard, opcode, rest) in enumerate(code):
        if opcode in ("EXIT", "RET", "BRX"):
            ends.append(at)
        if guard or (opcode == "BRA" and "," in rest) or opcode not in ("BRA", "EXIT", "RET", "BPT", "BRX"):
            after[at].append(at + 1)
        if opcode == "BRX":
            after[at] += [labels[it] for it in re.findall(r"\.L_x_\d+", rest)]
        if opcode in ("BRA", "CALL") and not rest.startswith(".DIV") and (name := re.search(r"`\((.*)\)", rest)):
            if (target := labels.get(name[1])) is not None:
                after[at].append(target)
                jumps_back += [range(target, at + 1)] * (target < at and opcode == "BRA")
        for target in after[at]:
            before[target].append(at)
    hot = reached([0], after) & reached(ends, before)
    loops = [len(hot.intersection(loop)) for loop in jumps_back if loop[-1] in hot]
    return {"hot": len(hot), "loop": max(loops, default=0), "all": len(code)}


def reached(due, edges):
    found = set()
    while due:
        if (at := due.pop()) not in found:
            found.add(at)
            due += edges[at]
    return found
