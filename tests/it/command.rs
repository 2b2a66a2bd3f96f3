//! `ferro run`, `bench` and `devices`, as a user calls them.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use pjrt::{Array, SafeTensors};

use crate::COMMAND;

const SUBTRACT: &str =
    "func.func @main(%a: tensor<2x3xi16>, %b: tensor<2x3xi16>) -> (tensor<2x3xi16>, tensor<2x3xi16>) {
  %d = stablehlo.subtract %a, %b : tensor<2x3xi16>
  return %d, %b : tensor<2x3xi16>, tensor<2x3xi16>
}";

/// A directory that holds the program `p.mlir`, and 1 to 6 as `a.npy`.
struct TestDirectory(PathBuf);

impl TestDirectory {
    fn new(name: &str) -> Self {
        let directory = Self(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name));
        fs::create_dir_all(&directory.0).unwrap();
        directory.write("p.mlir", SUBTRACT.as_bytes());
        directory.write_npy(
            "a.npy",
            "'<i2', 'fortran_order': False, 'shape': (2, 3)",
            &[1, 0, 2, 0, 3, 0, 4, 0, 5, 0, 6, 0],
        );
        directory
    }

    fn write(&self, name: &str, contents: &[u8]) {
        fs::write(self.0.join(name), contents).unwrap();
    }

    fn write_npy(&self, name: &str, fields: &str, data: &[u8]) {
        let header = format!("{{'descr': {fields}, }}\n");
        self.write(name, &[b"\x93NUMPY\x01\0", &[header.len() as u8, 0][..], header.as_bytes(), data].concat());
    }

    /// Writes a scalar `i16` for each `name=value` of `entries`, in that order, as `.npz` or safetensors.
    fn write_archive(&self, file_name: &str, entries: &str) {
        let entries = entries.split(' ').map(|entry| entry.split_once('=').unwrap());
        let entries: Vec<_> = entries.map(|(name, value)| (name, value.parse::<i16>().unwrap())).collect();
        if file_name.ends_with(".safetensors") {
            let arrays: Vec<_> =
                entries.iter().map(|&(name, value)| (name, Array::new(&[value], &[]).unwrap())).collect();
            let bytes = SafeTensors::serialize(arrays.iter().map(|(name, array)| (*name, array.view()))).unwrap();
            return self.write(file_name, &bytes);
        }
        let mut archive = zip::ZipWriter::new(fs::File::create(self.0.join(file_name)).unwrap());
        for (name, value) in entries {
            self.write_npy("entry.npy", "'<i2', 'fortran_order': False, 'shape': ()", &value.to_le_bytes());
            archive.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
            archive.write_all(&fs::read(self.0.join("entry.npy")).unwrap()).unwrap();
        }
        archive.finish().unwrap();
    }

    /// What the command prints, or its error.
    fn run_ferro(&self, arguments: &str) -> Result<String, String> {
        let output = Command::new(COMMAND).args(arguments.split(' ')).current_dir(&self.0).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }
}

#[test]
fn arrays_are_read_in_any_order_of_axes_and_bytes() {
    let directory = TestDirectory::new("orders");
    directory.write_npy(
        "b.npy",
        "'>i2', 'fortran_order': True, 'shape': (2, 3)",
        &[0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 1, 6],
    );
    for backend in ["cpu", "portable"] {
        let printed = directory.run_ferro(&format!("run p.mlir a.npy b.npy --backend {backend}")).unwrap();
        assert_eq!(printed, "i16[2,3] 0 0 0 0 0 -256\ni16[2,3] 1 2 3 4 5 262\n");
    }
}

#[test]

fn outputs_round_trip_in_every_format() {
    let directory = TestDirectory::new("formats");
    for files in ["o.npz", "o.safetensors", "x.npy y.npy"] {
        directory.run_ferro(&format!("run p.mlir a.npy a.npy -o {}", files.replace(' ', " -o "))).unwrap();
        assert!(
            directory.run_ferro(&format!("run p.mlir {files}")).unwrap().starts_with("i16[2,3] -1 -2 -3 -4 -5 -6\n")
        );
    }
    let swapped = directory.run_ferro("run p.mlir o.npz:arr_1 o.safetensors:arr_0").unwrap();
    assert!(swapped.starts_with("i16[2,3] 1 2 3 4 5 6\n"));
}

#[test]
fn archive_entries_are_bound_by_name_or_by_position() {
    let directory = TestDirectory::new("binding");
    for (program, [a, b, c]) in [
        ("unnamed", [""; 3]),
        ("located", [r#"loc("a")"#, r#"loc("b")"#, r#"loc("c")"#]),
        ("annotated", [r#"{jax.arg_info = "a"}"#, r#"{jax.arg_info = "b"}"#, r#"{jax.arg_info = "c"}"#]),
        ("nested", [r#"loc("p['a']")"#, r#"loc("p['q'][0].w")"#, r#"loc("p['q'][1].w")"#]),
    ] {
        let (ty, types) = ("tensor<i16>", ["tensor<i16>"; 3].join(", "));
        let signature = format!("(%0: {ty} {a}, %1: {ty} {b}, %2: {ty} {c}) -> ({types})");
        directory.write(program, format!("func.func @main{signature} {{ return %0, %1, %2 : {types} }}").as_bytes());
    }
    // NumPy writes keyword arrays before positional ones. A `;` separates archives.
    for (program, format, archives, expected_error) in [
        ("unnamed", "npz", "c=3 arr_0=1 arr_1=2", None),
        ("unnamed", "npz", "arr_2=3 arr_0=1 arr_1=2", None),
        ("unnamed", "npz", "b=2 arr_0=1 arr_2=3", None),
        ("unnamed", "npz", "z=1 y=2 x=3", None),
        ("unnamed", "npz", "arr_0=1;c=3 arr_0=2", None),
        ("unnamed", "safetensors", "c=3 arr_0=1 arr_1=2", None),
        ("unnamed", "safetensors", "x10=3 x1=1 x2=2", None),
        ("located", "npz", "c=3 b=2 arr_0=1", None),
        ("located", "npz", "c=3 a=1 b=2", None),
        ("located", "npz", "z=1 y=2 x=3", None),
        ("located", "npz", "a=1 y=2 c=3", None),
        ("located", "npz", "c=3;b=2 a=1", None),
        ("located", "safetensors", "c=3 a=1 b=2", None),
        ("located", "safetensors", "arg2=3 arg0=1 arg1=2", None),
        ("located", "safetensors", "c=3 unused=9 a=1 b=2", None),
        ("annotated", "npz", "c=3 b=2 arr_0=1", None),
        ("nested", "safetensors", "q.1.w=3 p['a']=1 p/q/0/w=2", None),
        ("nested", "npz", "a=1;w=2;w=3", None),
        ("unnamed", "npz", "c=3 b=2 arr_0=1", Some("mixes positional and named arrays")),
        ("unnamed", "npz", "arg1=2 arg0=1 arg2=3", Some("were not saved in the order of their numbers")),
        ("unnamed", "npz", "b=2 arr_0=1 arr_5=3", Some("`arr_5` is not a distinct position among the 3 arrays")),
        ("unnamed", "safetensors", "a=1 b=2 c=3", Some("the program has no parameter names")),
        ("located", "safetensors", "a=1 x=2 y=3", Some("the program's parameters are `a`, `b`, `c`")),
        ("located", "npz", "a=1 arr_0=2 arr_1=3", Some("parameter 0 (`a`) would get both")),
        ("located", "npz", "b=2 x=1 c=3", Some("parameter 1 (`b`) would get both")),
        ("nested", "npz", "w=2;w=3;x=1", Some("matches several parameters")),
    ] {
        let mut command = format!("run {program}");
        for (index, entries) in archives.split(';').enumerate() {
            directory.write_archive(&format!("{index}.{format}"), entries);
            command += &format!(" {index}.{format}");
        }
        match (directory.run_ferro(&command), expected_error) {
            (Ok(output), None) => assert_eq!(output, "i16[] 1\ni16[] 2\ni16[] 3\n", "{program}: {archives}"),
            (Err(error), Some(expected)) if error.contains(expected) => {}
            (outcome, _) => panic!("{program}: {archives}: {outcome:?}, not {expected_error:?}"),
        }
    }
}

#[test]

fn user_errors_name_their_cause() {
    let directory = TestDirectory::new("user_errors");
    directory.write_npy("f.npy", "'<f2', 'fortran_order': False, 'shape': ()", &[0, 0]);
    directory.write_npy("cut.npy", "'<i2', 'fortran_order': False, 'shape': (2, 3)", &[0]);
    let array = Array::new(&[0i16; 6], &[2, 3]).unwrap();
    directory.write("n.safetensors", &SafeTensors::serialize([("x", array.view()), ("w", array.view())]).unwrap());
    for (arguments, message) in [
        ("run p.mlir a.npy", "takes (i16[2,3], i16[2,3]), which is 2 inputs, not 1"),
        ("run p.mlir a.npy f.npy", "input 1 must be i16[2,3], but f.npy is f16[]"),
        ("run p.mlir a.npy cut.npy", "cannot read cut.npy: i16[2,3] has 12 bytes, but the file holds 1"),
        ("run p.mlir n.safetensors", "the arrays in n.safetensors have no order"),
        ("run p.mlir a.npy a.npy -o one.npy", "the program has 2 outputs"),
        ("run a.npy", "cannot compile a.npy"),
        ("devices --plugin none.so", "cannot load the plugin none.so"),
    ] {
        let error = directory.run_ferro(arguments).unwrap_err();
        assert!(error.contains(message), "{arguments}: {error}");
    }
}

#[test]

fn bench_generates_inputs_and_devices_lists_every_back_end() {
    let directory = TestDirectory::new("listing");
    let report = directory.run_ferro("bench p.mlir --seconds 0").unwrap();
    assert!(["median run", "p99", "CPU per run"].iter().all(|label| report.contains(label)), "{report}");
    let listing = directory.run_ferro("devices").unwrap();
    let names: Vec<_> =
        listing.lines().filter_map(|line| line.split(':').next().filter(|name| !name.starts_with(' '))).collect();
    assert_eq!(names, ["cpu", "portable", "cuda", "rocm", "vulkan", "metal"]);
    assert!(directory.run_ferro("devices -b cpu --option cpu_device_count=2").unwrap().contains("  1: cpu"));
}

#[test]

fn profiling_writes_either_format_and_preserves_results() {
    let directory = TestDirectory::new("profiles");
    for file in ["trace.json", "trace.pb"] {
        let printed = directory.run_ferro(&format!("run p.mlir a.npy a.npy --profile {file}"));
        assert_eq!(printed, directory.run_ferro("run p.mlir a.npy a.npy"));
    }
    assert!(fs::read_to_string(directory.0.join("trace.json")).unwrap().contains(r#""cat":"kernel""#));
    let trace = pjrt::trace::Trace::from_xspace(&fs::read(directory.0.join("trace.pb")).unwrap()).unwrap();
    assert_eq!(trace.summary().kernels.iter().map(|kernel| kernel.flops).sum::<f64>(), 6.0);
    assert!(
        directory.run_ferro("run p.mlir a.npy a.npy --profile none/t").unwrap_err().contains("cannot write none/t")
    );
}
