"""Draws a seeded sample from Arm's conformance generator for TOSA 1.0, with equally many tests of each operator."""

import contextlib
import io
import json
import math
import random
from unittest import mock

import tools
from tosa_tools.generator import tosa_verif_build_tests as generator

CONFIG = tools.PACKAGE / "conformance" / "cts-config_v1.0.json"
VERSION = "1.0.2"
PROFILES = ["tosa-pro-int", "tosa-pro-fp"]
EXTENSIONS = [
    f"tosa-ext-{name}" for name in ["bf16", "controlflow", "doubleround", "fft", "fp8e4m3", "fp8e5m2", "int16", "int4"]
]


def generate_tests(directory, tests_per_operator, extensions):
    """Writes about `tests_per_operator` tests of each operator to `directory`, for the profiles or the extensions."""
    config = json.loads(CONFIG.read_text())
    del config["$comment"]
    for name, operator in config.items():
        batches = list(_list_batches(name, operator, extensions))
        remaining_count = tests_per_operator
        for batch_index, arguments in enumerate(batches):
            batch_count = math.ceil(remaining_count / (len(batches) - batch_index))
            remaining_count -= _generate_batch(
                [*arguments, "-o", str(directory / f"{name}-{batch_index}")], max(batch_count, 1)
            )


def _list_batches(name, operator, extensions):
    """The generator's arguments for each batch of tests, as the conformance suite has them."""
    for group in operator["generation"].values():
        needs, choices = set(group.get("supports_all", [])), set(group.get("supports_any", []))
        enabled = {*PROFILES, *(EXTENSIONS if extensions else [])}
        is_of_profiles = needs <= set(PROFILES) and (not choices or choices & set(PROFILES))
        if not needs <= enabled or (choices and not choices & enabled) or bool(is_of_profiles) == extensions:
            continue
        if any(each.get("from_version", "1.0").startswith("1.1") for each in (operator, group)):
            continue
        common = ["--filter", operator.get("gen_filter", f"^{name}$"), "--tosa-version", VERSION]
        common += ["--test-type", "positive", "--test-selection-config", str(CONFIG)]
        common += ["--test-selection-criteria", group.get("selector", "default")]
        common += ["--profile", *PROFILES, "--extension", *(EXTENSIONS if extensions else ["none"])]
        yield from ([*common, *arguments] for arguments in group["generator_args"])


def _generate_batch(arguments, limit):
    """Writes at most `limit` of the tests that the generator selects, and returns how many."""
    select, drawn = generator.TosaTestSelectList.select, []

    def select_some(*arguments, **options):
        selected = sorted(select(*arguments, **options))
        drawn.extend(random.Random(0).sample(selected, min(limit, len(selected))))
        return drawn

    with (
        mock.patch.object(generator.TosaTestSelectList, "select", select_some),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        if generator.main(arguments) != 0:
            raise RuntimeError(f"the generator failed on {arguments}")
    return len(drawn)
