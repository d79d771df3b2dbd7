"""measure.py INSTRUMENT CANDLE SGEMM CACHE [STEP]: prints what the checks accept and cost.

With a step, only each so many of candle's kernels are assembled.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import ChainMap, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import machine_code
import nvrtc

instrument, candle, sgemm, cache = map(Path, sys.argv[1:5])
step = int(sys.argv[5]) if sys.argv[5:] else 1


def cached(kind, file, compute):
    script = Path((nvrtc if kind == "ptx" else machine_code).__file__)
    entry = cache / f"{kind}-{hashlib.sha256(script.read_bytes() + file.read_bytes()).hexdigest()[:24]}.json"
    if not entry.exists():
        entry.write_text(json.dumps(compute(file)))
    return json.loads(entry.read_text())


def compile_file(file):
    ptx = nvrtc.compile_to_ptx(file)
    return ptx, nvrtc.pointer_masks(file, re.findall(r"\.entry (\w+)", ptx))


def compare(file, step, refused):
    """Gives the number of a file's kernels, and the figures of each without and with the checks."""
    ptx, masks = cached("ptx", file, compile_file)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        original = Path(folder, "the original.ptx")
        original.write_text(ptx)
        before = cached("figures", original, machine_code.measure)
        kernels = (f"{kernel}:{mask}" for kernel, mask in masks.items())
        for line in subprocess.check_output([instrument, original, folder, *kernels], text=True).splitlines():
            kernel, reason = line.split(" ", 1)
            refused[reason].append(kernel)
        checked = [it for it in (Path(folder, f"{kernel}.ptx") for kernel in masks) if it.exists()][::step]
        groups = (join(checked[at : at + 16]) for at in range(0, len(checked), 16))
        after = ChainMap(*pool.map(lambda it: cached("figures", it, machine_code.measure), groups))
        return len(masks), {it.stem: (before[it.stem], after[it.stem]) for it in checked}


def join(files):
    """Makes one module of several, since nvdisasm takes longer to start than to list a kernel."""
    texts = [it.read_text().replace("$", f"${it.stem}$").split("\n", 3) for it in files]
    joined = files[0].with_suffix(".joined.ptx")
    joined.write_text("\n".join(texts[0][:3] + [text[3] for text in texts]))
    return joined


def growth(pair, figure):
    return 100 * (pair[1][figure] / pair[0][figure] - 1)


def percentiles(values):
    values = sorted(values)
    return values[len(values) // 2], values[len(values) * 9 // 10]


# The files that the crate itself compiles to PTX. The others hold host code, which NVRTC does not take.
files = sorted(it for it in candle.glob("*.cu") if it.name != "mmvq_gguf.cu")
total, pairs, refused = 0, {}, defaultdict(list)
for file in files:
    count, found = compare(file, step, refused)
    total, pairs = total + count, pairs | found
    growths = percentiles(growth(pair, "hot") for pair in found.values())
    print(f"{file.name}: {count} kernels, %+.0f%% and %+.0f%%" % growths, flush=True)

accepted = total - sum(map(len, refused.values()))
print(f"accepted: {accepted} of {total}")
for reason, kernels in refused.items():
    print(f"  {reason}: {' '.join(kernels)}")
growths = percentiles(growth(pair, "hot") for pair in pairs.values())
print("hot instructions: %+.1f%% at the median, %+.1f%% at the 90th percentile" % growths)
growths = percentiles(growth(pair, "all") for pair in pairs.values())
print("all instructions: %+.0f%% and %+.0f%%" % growths)
print("registers: %+d and %+d" % percentiles(new["registers"] - old["registers"] for old, new in pairs.values()))
spilling = [f"{name} ({old['spills']} to {new['spills']} bytes)" for name, (old, new) in pairs.items() if new["spills"] > old["spills"]]
print(f"kernels that spill more: {len(spilling)}", *spilling, sep="\n  ")
for name, pair in compare(sgemm, 1, refused)[1].items():
    print(f"{name}: main loop {growth(pair, 'loop'):+.1f}%, from {pair[0]} to {pair[1]}")
sys.exit(0 if accepted >= 0.95 * total else "error: under 95% of the kernels are accepted")
