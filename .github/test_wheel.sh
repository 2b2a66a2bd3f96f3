#!/usr/bin/env bash
# Tests the wheel that is installed in .venv, with both executors.
set -euo pipefail
cd "$(dirname "$0")/.."

for executor in portable llvm; do
    export FERRO_EXECUTOR=$executor
    .venv/bin/ferro check tests/e2e
    for suite in reported_faults hard_inputs accumulations; do
        .venv/bin/python tests/agree.py "tests/$suite.py"
    done
done
