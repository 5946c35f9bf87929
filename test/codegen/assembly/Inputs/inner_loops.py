"""Reads assembly, and prints a line for each innermost loop of a kernel that uses vectors.

The argument is the target's widest register: ymm, zmm or 4s. A second one names the instruction
to count in place of the FMA.
"""

import re
import sys


def find_loops(lines):
    """Yields the kernel and the body of each loop that has no label inside it."""
    kernel, label, body = None, None, []
    for line in lines:
        if found := re.match(r"([\w.]+):", line):
            label, body = found[1], []
            if not label.startswith("."):
                kernel = label
        elif words := re.split(r"//|# ", line)[0].split():
            body.append(" ".join(words))
            if words[-1] == label:
                yield kernel, body


def count(pattern, body):
    return sum(bool(re.search(pattern, line)) for line in body)


register, assembly = sys.argv[1], sys.stdin.read()
fma = rf"^({{vex}} )?({sys.argv[2] if sys.argv[2:] else 'vfmadd|fmla|fmadd'})"
for kernel, body in find_loops(assembly.splitlines()):
    # x29 is a register like any other, unless the function makes it the frame pointer.
    function = assembly.partition(f"\n{kernel}:")[2].partition(".Lfunc_end")[0]
    frame = r"|\[x29\b" * bool(re.search(r"\bx29, sp\b", function))
    wide = [line for line in body if register in line]
    fmas = count(fma, wide)
    narrow = count(fma, body) - fmas
    stack = count(r"\(%rsp|\[sp\b" + frame, body)
    # A register tile only multiplies and adds. An epilogue or a transform does more, or stores.
    others = count(r"^(v|f)(mul|add|sub|div|max|min)", body)
    others += count(r"^vmov\w+ %[xyz]mm\d+, [^%]*\((?!%rsp)|^st(r|ur|p) q.*\[(?!sp)", body)
    kind = "tile" if fmas + narrow and not others else "loop"
    if wide or kind == "tile":
        print(f"{kernel}: {kind} fmas={fmas} narrow={narrow} stack={stack}")
