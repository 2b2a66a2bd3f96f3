//! Recording, and both formats.

use std::sync::Arc;

use ferro_sync::Mutex;
use ferro_trace::{Event, Label, Row, Session, Timeline, Trace, Track, category, now, record_events, start_span, stat};
use serde_json::{Value as Json, json};

const SPECIAL_CHARACTERS: &str = "a \"quoted\\\" \u{0}\u{1b}[2J\n名前 שם 🦀";
const STREAM: Row = Row::Stream { device: 1, stream: 7 };

fn record_trace(capacity: usize, body: impl FnOnce()) -> Trace {
    static SESSION_LOCK: Mutex<()> = Mutex::new(());
    let _guard = SESSION_LOCK.lock();
    let session = Session::with_capacity(capacity).unwrap();
    body();
    session.finish()
}

fn make_kernel_label(name: &str) -> Arc<Label> {
    Arc::new(Label::new(category::KERNEL, name))
}

fn make_example_trace() -> Trace {
    let launch =
        |name, start, end| Event { correlation: Some(5), ..Event::new(Label::new(category::HOST, name), start, end) };
    let label = Label::new(category::KERNEL, SPECIAL_CHARACTERS).with(stat::FLOPS, 3000).with(stat::BYTES, 500);
    let work = Event {
        runs: 2,
        correlation: Some(5),
        ..Event::new(label.with("x", 0.5).with("y", SPECIAL_CHARACTERS), 2500, 4500)
    };
    let calls = vec![launch("runtime", 0, 900), launch("driver", 100, 800)];
    let tracks = [(Row::Thread(3), calls), (STREAM, vec![work])];
    Trace {
        base: 1 << 60,
        tracks: tracks.map(|(row, events)| Track { row, name: SPECIAL_CHARACTERS.into(), events }).into(),
    }
}

#[test]
fn xspace_round_trips() {
    let bytes = make_example_trace().to_xspace();
    assert_eq!(Trace::from_xspace(&bytes).unwrap(), make_example_trace());
    assert!(Trace::from_xspace(&bytes[..bytes.len() - 1]).is_err());
}

#[test]
fn chrome_has_slices_and_one_flow_from_the_outer_call() {
    let mut text = Vec::new();
    make_example_trace().write_chrome(&mut text).unwrap();
    let file: Json = serde_json::from_slice(&text).unwrap();
    assert_eq!(file["baseTimeNanoseconds"], 1_u64 << 60);
    let filter_by_phase =
        |phase: &str| Vec::from_iter(file["traceEvents"].as_array().unwrap().iter().filter(|e| e["ph"] == phase));
    let args = json!({
        "flops": 3000, "bytes_accessed": 500, "x": 0.5, "y": SPECIAL_CHARACTERS, "runs": 2, "correlation": 5, "device": 1, "stream": 7
    });
    let slice = json!({"ph": "X", "cat": "kernel", "name": SPECIAL_CHARACTERS, "pid": 1, "tid": 7, "ts": 2.5, "dur": 2.0, "args": args});
    assert_eq!(filter_by_phase("X")[2], &slice);
    let ends =
        |phase| Vec::from_iter(filter_by_phase(phase).iter().map(|end| json!([end["id"], end["tid"], end["ts"]])));
    assert_eq!((ends("s"), ends("f")), (vec![json!([5, 3, 0.0])], vec![json!([5, 7, 2.5])]));
}

#[test]
fn the_summary_has_rates_and_no_control_characters() {
    let text = make_example_trace().summary().to_string();
    let row = r#"     0.002 100.0%       2      3.0     0.5  a "quoted\" \0\u{1b}[2J\n名前 שם 🦀"#;
    assert_eq!(text.lines().nth(1), Some(row));
}

#[test]
fn kernel_time_excludes_compilation() {
    let compile = |start, end| Event::new(Label::new(category::COMPILE, "LLVM"), start, end);
    let events = vec![Event::new(make_kernel_label("k"), 0, 100), compile(10, 80), compile(100, 110)];
    let trace = Trace { base: 0, tracks: vec![Track { row: Row::Thread(1), name: String::new(), events }] };
    assert_eq!(trace.summary().kernels[0].nanoseconds, 30);
}

#[test]
fn long_names_are_truncated_at_character_boundaries() {
    assert_eq!(make_kernel_label(&"名".repeat(1000)).name, "名".repeat(341) + "…");
}

#[test]
fn a_full_trace_counts_what_it_drops_in_both_formats() {
    let label = make_kernel_label("k");
    let trace =
        record_trace(4000, || record_events(STREAM, (0..1000).map(|_| Event::new(label.clone(), now(), now()))));
    let recorded_count = trace.summary().kernels[0].runs;
    assert!((1..=4000 / size_of::<Event>() as u64).contains(&recorded_count));
    assert_eq!(Trace::from_xspace(&trace.to_xspace()).unwrap().dropped(), 1000 - recorded_count);
    let mut text = Vec::new();
    trace.write_chrome(&mut text).unwrap();
    assert_eq!(serde_json::from_slice::<Json>(&text).unwrap()["droppedEvents"], 1000 - recorded_count);
}

#[test]
fn a_session_is_exclusive_and_discards_earlier_events() {
    let mut earlier = None;
    record_trace(1 << 20, || earlier = Some((start_span(|| Label::new(category::HOST, "open")), now())));
    let (open, then) = earlier.unwrap();
    let trace = record_trace(1 << 20, || {
        assert!(Session::start().is_err());
        record_events(STREAM, [Event::new(make_kernel_label("over"), 0, then - 1)]);
        drop(open);
    });
    assert_eq!(Vec::from_iter(trace.events().map(|event| (&*event.label.name, event.start))), [("open", 0)]);
}

#[test]
fn sampled_loops_count_every_run_and_never_overlap() {
    let [outer, inner, after] = ["outer", "inner", "after"].map(make_kernel_label);
    let repeat = |timeline: &mut Timeline, trip_count, body: &dyn Fn(&mut Timeline)| {
        let mut state = timeline.enter_loop();
        for _ in 0..trip_count {
            body(timeline);
            state.iter_mut().for_each(|state| timeline.end_iteration(state));
        }
        state.into_iter().for_each(|state| timeline.leave_loop(state, Label::new(category::LOOP, "loop").into()));
    };
    let trace = record_trace(32 << 20, || {
        let mut timeline = Timeline::start(|| Label::new(category::PROGRAM, "run").into()).unwrap();
        repeat(&mut timeline, 3001, &|timeline| {
            timeline.record_step(|| outer.clone());
            repeat(timeline, 7, &|timeline| timeline.record_step(|| inner.clone()));
        });
        timeline.record_step(|| after.clone());
    });
    let mut runs = Vec::from_iter(trace.summary().kernels.iter().map(|kernel| (kernel.name, kernel.runs)));
    runs.sort_unstable();
    assert_eq!(runs, [("after", 1), ("inner", 21007), ("outer", 3001)]);
    let kernels = Vec::from_iter(trace.events().filter(|event| event.label.category == category::KERNEL));
    assert!(kernels.windows(2).all(|pair| pair[0].end() <= pair[1].start || pair[1].duration == 0));
}
