#!/usr/bin/env python3
"""Estimate the inner loops of an Arm build with llvm-mca. `cargo xtask cross estimates` runs this.

The exit status is 1 if a loop accesses the stack, or if a matmul's estimate is below its minimum. llvm-mca
assumes that every load hits the first-level cache and that every branch is predicted.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

CPUS = ("neoverse-v2", "apple-m1")
ITERATION_COUNT = 200
# The multiply-add of each microkernel, the processors that have it, and the least fraction of its peak rate. A matrix
# multiply does twice the work of a dot product, with twice the operands to load.
MICROKERNELS = {
    "f32 matmul": (r"fmla\s+v\d+\.4s", CPUS, 0.85),
    "f64 matmul": (r"fmla\s+v\d+\.2d", CPUS, 0.85),
    "int8 matmul, sdot": ("sdot", CPUS, 0.85),
    "int8 matmul, smmla": ("smmla", CPUS[:1], 0.55),
    "bf16 matmul, bfmmla": ("bfmmla", CPUS[:1], 0.55),
}
LABEL = re.compile(r"<?(\.?L\w+)>?:")
BRANCH = re.compile(r"(?:b|b\.\w+|cbn?z|tbn?z)\s.*?<?(\.?L\w+)>?$")

Loop = list[str]


def find_inner_loops(assembly: str) -> Iterator[Loop]:
    """Yields the instructions from each label to a branch back to it, unless they contain another loop."""
    instructions: list[str] = []
    labels: dict[str, int] = {}
    for line in assembly.splitlines():
        line = line.split("//")[0].strip()
        if label := LABEL.fullmatch(line):
            labels[label[1]] = len(instructions)
        elif line.endswith(":"):  # A function starts, and its labels have the same names as those of others.
            labels.clear()
        elif branch := BRANCH.match(line):
            instructions.append(line[: branch.start(1)].removesuffix("<") + " .")
            if branch[1] in labels:
                yield instructions[labels[branch[1]] :]
                labels.clear()
        elif line and not line.startswith("."):
            instructions.append(line)


def estimate_cycles(llvm: Path, cpu: str, loop: Loop) -> float:
    command = [llvm / "llvm-mca", "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={ITERATION_COUNT}"]
    report = subprocess.run(command, input="\n".join(loop), stdout=subprocess.PIPE, text=True, check=True).stdout
    return int(re.search(r"Total Cycles:\s*(\d+)", report)[1]) / ITERATION_COUNT


def count_stack_accesses(loop: Loop) -> int:
    return sum(re.search(r"\[(sp|x29)\b", instruction) is not None for instruction in loop)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path, help="the command `ferro`, built for Arm")
    parser.add_argument("dump", type=Path, help="a directory with the FERRO_DUMP of each program")
    parser.add_argument("--llvm", type=Path, required=True, help="the directory of LLVM's tools")
    options = parser.parse_args()

    objdump = [options.llvm / "llvm-objdump", "--no-show-raw-insn", "--no-leading-addr", "--symbolize-operands"]
    symbols = subprocess.check_output([options.llvm / "llvm-nm", "--just-symbol-name", options.binary], text=True)
    kernels = ",".join(symbol for symbol in symbols.split() if "Neon" in symbol and "run_kernel" in symbol)
    disassembly = subprocess.check_output([*objdump, f"--disassemble-symbols={kernels}", options.binary], text=True)
    # A main loop is one basic block.
    library_loops = [loop for loop in find_inner_loops(disassembly) if sum(line.endswith(" .") for line in loop) == 1]

    has_passed = True
    print("| Loop | Instructions | Stack accesses |", " | ".join(CPUS), "|\n|", "--- | " * (3 + len(CPUS)))
    for name, (pattern, cpus, min_fraction) in MICROKERNELS.items():
        candidates = [(loop, [line for line in loop if re.match(pattern, line)]) for loop in library_loops]
        # The widest tile has the most multiply-adds, and the fewest loads for them.
        loop, peak_loop = max(candidates, key=lambda pair: (len(pair[1]), -len(pair[0])))
        cycles = [[estimate_cycles(options.llvm, cpu, lines) for lines in (peak_loop, loop)] for cpu in cpus]
        fractions = [peak / actual for peak, actual in cycles]
        has_passed &= count_stack_accesses(loop) == 0 and min(fractions) >= min_fraction
        print_row(name, loop, [f"{fraction:.0%} of peak" for fraction in fractions])
    for program in sorted(options.dump.iterdir()):
        assemblies = [file.read_text().split("# Assembly\n")[1] for file in program.glob("*/kernel_*.txt")]
        loops = [loop for assembly in assemblies for loop in find_inner_loops(assembly)]
        loop = max(loops, key=len)
        has_passed &= not any(map(count_stack_accesses, loops))
        print_row(program.name, loop, [f"{estimate_cycles(options.llvm, cpu, loop):.1f} cycles" for cpu in CPUS])
    return 0 if has_passed else 1


def print_row(name: str, loop: Loop, estimates: list[str]) -> None:
    cells = [name, len(loop), count_stack_accesses(loop), *estimates, *[""] * (len(CPUS) - len(estimates))]
    print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    sys.exit(main())
