//! Snapshots of the plan of each program in `programs/`, for three processors. `UPDATE_EXPECT=1` rewrites them.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use expect_test::expect_file;
use ferro_cpu_compiler::{Plan, compile, optimize_graph, plan_graph};
use ferro_ir::{Elementwise, Module};
use ferro_schedule::kernel::Node;
use ferro_target::{CpuInfo, InstructionSet, Optimizations};

const TARGETS: [(&str, InstructionSet); 3] = [
    ("AVX2", InstructionSet::Avx2),
    ("AVX-512", InstructionSet::Avx512 { bf16: true, vnni: true }),
    ("NEON", InstructionSet::NEON),
];

/// The path of each program's snapshot, the comment on its first line, and the program.
fn read_programs() -> Vec<(PathBuf, String, Module)> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    let read_program = |path: PathBuf| {
        let text = fs::read_to_string(&path).unwrap();
        let module = ferro_frontend::read_single_device(text.as_bytes())
            .unwrap_or_else(|error| panic!("{path:?}: {error}"))
            .module;
        let snapshot_path = directory.join("plans").join(path.with_extension("txt").file_name().unwrap());
        (snapshot_path, text.lines().next().unwrap().to_owned(), module)
    };
    fs::read_dir(directory.join("programs")).unwrap().map(|entry| read_program(entry.unwrap().path())).collect()
}

/// The steps, and the ops in all generated kernels.
fn format_plan(plan: &Plan) -> String {
    let (mut op_count, mut fma_count) = (0, 0);
    plan.visit_kernels(&mut |kernel, _| {
        for (node, _) in kernel.body.list_loop_nests().into_iter().flat_map(|nest| &nest.kernel.nodes) {
            op_count += usize::from(matches!(node, Node::Op(..)));
            fma_count += usize::from(matches!(node, Node::Op(Elementwise::MulAdd, _)));
        }
    });
    format!("{plan:#}{op_count} ops in kernels, {fma_count} of them FMA\n")
}

#[test]
fn plans_match_their_snapshots() {
    for (snapshot_path, comment, module) in read_programs() {
        let mut snapshot = comment + "\n";
        for (name, isa) in TARGETS {
            write!(snapshot, "\n# {name}\n{}", format_plan(&compile(&module, &CpuInfo::new(isa)).unwrap())).unwrap();
        }
        expect_file![snapshot_path].assert_eq(&snapshot);
    }
}

#[test]
fn disabling_any_optimization_changes_a_snapshot() {
    let programs = read_programs();
    for (target_name, isa) in TARGETS {
        let cpu = CpuInfo::new(isa);
        for (name, optimization) in Optimizations::all().iter_names() {
            let enabled = Optimizations::all() - optimization;
            let is_changed = |(snapshot_path, _, module): &(PathBuf, String, Module)| {
                let module = optimize_graph(module, &cpu, enabled, &mut |_, _| {}).unwrap();
                let plan = format_plan(&plan_graph(&module, &cpu, enabled).unwrap());
                !fs::read_to_string(snapshot_path).unwrap().contains(&format!("# {target_name}\n{plan}"))
            };
            assert!(programs.iter().any(is_changed), "no snapshot for {target_name} depends on {name}");
        }
    }
}
