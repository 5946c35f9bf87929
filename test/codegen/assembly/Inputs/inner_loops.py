"""Reads assembly, and prints a line for each innermost loop of a kernel that uses vectors.

The argument is the target's widest register: ymm, zmm or 4s.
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
# x29 is a register like any other, unless it is made the frame pointer.
frame = r"|\[x29\b" * bool(re.search(r"\bx29, sp\b", assembly))
for kernel, body in find_loops(assembly.splitlines()):
    wide = [line for line in body if register in line]
    fmas = count(r"^(vfmadd|fmla)", wide)
    narrow = count(r"^(vfmadd|fmla|fmadd)", body) - fmas
    stack = count(r"\(%rsp|\[sp\b" + frame, body)
    # A register tile only multiplies and adds. An epilogue or a transform does more, or stores.
    others = count(r"^(v|f)(mul|add|sub|div|max|min)", body)
    others += count(r"^vmov\w+ %[xyz]mm\d+, [^%]*\((?!%rsp)|^st(r|ur|p) q.*\[(?!sp)", body)
    kind = "tile" if fmas + narrow and not others else "loop"
    if wide or kind == "tile":
        print(f"{kernel}: {kind} fmas={fmas} narrow={narrow} stack={stack}")
