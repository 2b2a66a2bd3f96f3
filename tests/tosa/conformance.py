"""Runs a sample of Arm's TOSA conformance tests through `ferro run`, and has Arm's verifier judge each result.

The tests and the reference model's results are kept in the directory, so only the first run makes them.
"""

import argparse
import collections
import shutil
import sys
from pathlib import Path

import sample
import tools

MIN_PASS_RATE = 0.99


def prepare_test(test):
    """Translates the test to MLIR and runs the reference model, in double precision."""
    program = test / "test.mlir"
    if not program.exists():
        tools.run_reference_model(test, "--precise_mode=1")
        translate = ["tosa-translate", "--deserialize", "--mlir-print-op-generic", test / "test.tosa", "-o", program]
        tools.run(*translate)
        if "xi1>" in program.read_text():  # MLIR 22 packs booleans differently in hexadecimal.
            tools.run(*translate, "--mlir-print-elementsattrs-with-hex-if-larger=-1")
    return program


def check_test(test, options):
    """Raises RuntimeError unless every result complies."""
    description = tools.read_description(test)
    inputs = [test / name for name in description["ifm_file"]]
    results = [test / f"ferro-{name}.npy" for name in description["ofm_name"]]
    outputs = [f"--output={result}" for result in results]
    tools.run(options.ferro, "run", "--backend", options.backend, prepare_test(test), *inputs, *outputs)
    for name, expected, result in zip(description["ofm_name"], description["ofm_file"], results, strict=True):
        files = ["--test_desc", test / "desc.json", "--imp_result_file", result, "--ref_result_file", test / expected]
        if description["test_requirements"].get("bounds_file_required"):
            files += ["--bnd_result_file", test / f"bounds_{expected}"]
        tools.run("tosa_verify", "--ofm_name", name, *files)
        result.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--ferro", type=Path, default=Path("target/release/ferro"))
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--each", type=int, default=64, help="the maximum number of tests of one operator to generate")
    parser.add_argument("--extensions", action="store_true", help="generate tests of the extensions instead")
    parser.add_argument("--only", default="", help="run the tests whose names contain this")
    parser.add_argument("--every", type=int, default=1, help="run one test in this many")
    options = parser.parse_args()

    if not options.directory.exists():
        print(f"Generating tests in {options.directory}", flush=True)
        unfinished = options.directory.with_suffix(".part")
        shutil.rmtree(unfinished, ignore_errors=True)
        sample.generate_tests(unfinished, options.each, options.extensions)
        unfinished.rename(options.directory)
    tests = sorted(file.parent for file in options.directory.rglob("desc.json") if options.only in file.parent.name)
    tests = tests[:: options.every]
    operators, failures = collections.Counter(), 0
    for test in tests:
        operators[tools.read_description(test)["test_details"]["operator"]] += 1
        try:
            check_test(test, options)
        except RuntimeError as error:
            failures += 1
            print(f"FAILED {test}\n    {error}", flush=True)
    print(f"{len(tests) - failures} passed, {failures} failed, over {len(operators)} operators")
    return 0 if tests and len(tests) - failures >= MIN_PASS_RATE * len(tests) else 1


if __name__ == "__main__":
    sys.exit(main())
