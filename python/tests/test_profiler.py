"""What `jax.profiler.trace` shows of Ferro."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.profiler import ProfileData


def trace_events(trace_directory, function):
    """Ferro's events, as their stats with a name, a start and an end."""
    with jax.profiler.trace(trace_directory):
        jax.block_until_ready(function())
    (file,) = trace_directory.rglob("*.xplane.pb")
    lines = [line for plane in ProfileData.from_file(str(file)).planes for line in plane.lines]
    events = [dict(e.stats, name=e.name, start=e.start_ns, end=e.end_ns) for line in lines for e in line.events]
    return [event for event in events if "category" in event]


def filter_events(category, events):
    return [event for event in events if event["category"] == category]


def test_compile_stages_transfers_and_kernels(tmp_path):
    scope = 'say "hi" \\ \t 名前'

    @jax.jit
    def matmul(a, b):
        with jax.named_scope(scope):
            return a @ b

    a, b = np.ones((128, 64), np.float32).T, np.ones((128, 32), np.float32)
    events = trace_events(tmp_path, lambda: matmul(a, b))
    assert {"compile", "read", "passes", "schedule"} <= {event["name"] for event in filter_events("compile", events)}
    assert a.nbytes in [event["bytes_accessed"] for event in filter_events("transfer", events)]

    (program,) = filter_events("program", events)
    (kernel,) = [event for event in filter_events("kernel", events) if "flops" in event]
    assert program["name"] == kernel["program"] == "jit_matmul"
    assert program["start"] <= kernel["start"] <= kernel["end"] <= program["end"]
    assert kernel["name"].startswith(f"jit(matmul)/{scope}/dot_general")
    assert kernel["name"].endswith(f"test_profiler.py:{matmul.__wrapped__.__code__.co_firstlineno + 3})")
    assert (kernel["flops"], kernel["bytes_accessed"]) == (2 * 64 * 128 * 32, a.nbytes + b.nbytes + 4 * 64 * 32)


def test_every_iteration_of_a_loop_is_counted(tmp_path):
    repeat = jax.jit(lambda x: jax.lax.fori_loop(0, 5000, lambda _, x: jnp.sort(-x), x))
    events = trace_events(tmp_path, lambda: repeat(np.arange(32, dtype=np.float32)))
    assert sum(event.get("runs", 1) for event in filter_events("kernel", events) if "sort" in event["work"]) == 5000
    assert len(filter_events("loop", events)) == 1


def test_a_trace_has_nothing_from_before_it(tmp_path):
    double, x = jax.jit(lambda x: x + x), jnp.ones(1000)
    trace_events(tmp_path / "first", lambda: double(x))
    double(x).block_until_ready()
    (kernel,) = filter_events("kernel", trace_events(tmp_path / "second", lambda: double(x)))
    assert (kernel["flops"], kernel["bytes_accessed"]) == (1000, 8000)


def test_a_sum_counts_each_element_once(tmp_path):
    total, x = jax.jit(lambda x: x.sum(1)), jnp.ones((64, 100))
    (kernel,) = filter_events("kernel", trace_events(tmp_path, lambda: total(x)))
    assert (kernel["flops"], kernel["bytes_accessed"]) == (6400, x.nbytes + 4 * 64)
