//! Finds MLIR, generates declarations for the parts of its C API that the features ask for, and links their archives.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use ferro_locate::Llvm;

const PREFIX_VARIABLE: &str = "MLIR_SYS_221_PREFIX";

const CORE_HEADERS: &[&str] = &[
    "AffineExpr",
    "AffineMap",
    "BuiltinAttributes",
    "BuiltinTypes",
    "Conversion",
    "Diagnostics",
    "IR",
    "IntegerSet",
    "Pass",
    "Rewrite",
    "Transforms",
];
const CORE_LIBRARIES: &[&str] = &["IR", "Transforms", "Conversion"];
const CORE_COMPONENTS: &[&str] = &["passes", "frontendopenmp", "bitwriter", "linker"];

/// Each dialect's feature, and the name of both its header and its library.
const DIALECTS: &[(&str, &str)] = &[
    ("amdgpu", "AMDGPU"),
    ("arith", "Arith"),
    ("async", "Async"),
    ("cf", "ControlFlow"),
    ("emitc", "EmitC"),
    ("func", "Func"),
    ("gpu", "GPU"),
    ("index", "Index"),
    ("linalg", "Linalg"),
    ("llvm", "LLVM"),
    ("math", "Math"),
    ("memref", "MemRef"),
    ("ml-program", "MLProgram"),
    ("nvgpu", "NVGPU"),
    ("nvvm", "NVVM"),
    ("pdl", "PDL"),
    ("quant", "Quant"),
    ("rocdl", "ROCDL"),
    ("scf", "SCF"),
    ("shape", "Shape"),
    ("smt", "SMT"),
    ("sparse-tensor", "SparseTensor"),
    ("spirv", "SPIRV"),
    ("tensor", "Tensor"),
    ("tosa", "Tosa"),
    ("vector", "Vector"),
];

/// The other features, each with a header, its library, and the components of LLVM that it needs.
const NON_DIALECT_FEATURES: &[(&str, &str, &str, &[&str])] = &[
    ("all", "RegisterEverything", "RegisterEverything", &["all-targets"]),
    ("execution-engine", "ExecutionEngine", "ExecutionEngine", &["orcjit", "native"]),
    ("smt", "Target/ExportSMTLIB", "ExportSMTLIB", &[]),
    ("target", "Target/LLVMIR", "Target", &[]),
    ("transform", "Dialect/Transform", "TransformDialect", &[]),
    ("transform", "Dialect/Transform/Interpreter", "TransformDialectTransforms", &[]),
];

fn main() -> Result<()> {
    let get_feature_flag =
        |feature: &str| env::var_os(format!("CARGO_FEATURE_{}", feature.to_uppercase().replace('-', "_")));
    let mut headers: Vec<String> = CORE_HEADERS.iter().map(ToString::to_string).collect();
    let (mut libraries, mut components) = (CORE_LIBRARIES.to_vec(), CORE_COMPONENTS.to_vec());
    for (_, name) in DIALECTS.iter().filter(|(feature, _)| get_feature_flag(feature).is_some()) {
        headers.push(format!("Dialect/{name}"));
        libraries.push(name);
    }
    for (_, header, library, needed) in
        NON_DIALECT_FEATURES.iter().filter(|(feature, ..)| get_feature_flag(feature).is_some())
    {
        headers.push(header.to_string());
        libraries.push(library);
        components.extend(*needed);
    }

    let install_hint = format!(
        "mlir-sys needs MLIR {0} with its static libraries: install libmlir-{0}-dev and llvm-{0}-dev, or set \
         {PREFIX_VARIABLE} to a prefix that has both",
        Llvm::VERSION
    );
    let llvm = Llvm::find_with_variable(PREFIX_VARIABLE).context(install_hint.clone())?;
    let (include, library_directory) = (llvm.get_include_directory()?, llvm.get_library_directory()?);
    let roots: Vec<String> = libraries.iter().map(|name| format!("MLIRCAPI{name}")).collect();
    let targets = library_directory.join("cmake/mlir/MLIRTargets.cmake");
    let headers: Vec<PathBuf> = headers.iter().map(|name| include.join(format!("mlir-c/{name}.h"))).collect();
    let archives: Vec<PathBuf> = roots.iter().map(|name| get_archive_path(&library_directory, name)).collect();
    for file in headers.iter().chain(&archives).chain([&targets]) {
        ensure!(file.is_file(), "there is no {}; {install_hint}", file.display());
        println!("cargo::rerun-if-changed={}", file.display());
    }

    let out = PathBuf::from(env::var("OUT_DIR")?);
    generate_bindings(&headers, &include, &out)?;
    link_archives(&library_directory, &collect_dependencies(&roots, &fs::read_to_string(targets)?), &out)?;
    // The engine registers its code with `perf`, if LLVM was built with that support.
    if get_feature_flag("execution-engine").is_some()
        && get_archive_path(&library_directory, "LLVMPerfJITEvents").is_file()
    {
        components.push("perfjitevents");
    }
    llvm.link(&components)
}

fn generate_bindings(headers: &[PathBuf], include: &Path, out: &Path) -> Result<()> {
    let declarations = bindgen::builder()
        .headers(headers.iter().map(|header| header.to_string_lossy()))
        .clang_arg(format!("-I{}", include.display()))
        .allowlist_item("[Mm]lir.*")
        .default_enum_style(bindgen::EnumVariation::NewType { is_bitfield: false, is_global: true })
        .prepend_enum_name(false)
        .generate_comments(false)
        .layout_tests(false)
        .merge_extern_blocks(true)
        .generate()
        .context("generating declarations from MLIR's headers")?;
    Ok(declarations.write_to_file(out.join("mlir.rs"))?)
}

fn get_archive_path(library_directory: &Path, name: &str) -> PathBuf {
    library_directory.join(format!("lib{name}.a"))
}

/// The transitive dependencies of `roots`, from the CMake package file `targets`, their only record.
fn collect_dependencies<'a>(roots: &'a [String], targets: &'a str) -> BTreeSet<&'a str> {
    let entry = |text: &'a str| {
        let (name, properties) = text.split_once(')')?.0.split_once(' ')?;
        Some((name, properties.split_once("INTERFACE_LINK_LIBRARIES \"")?.1.split_once('"')?.0))
    };
    let dependencies: HashMap<&str, &str> = targets.split("set_target_properties(").skip(1).filter_map(entry).collect();
    let mut found = BTreeSet::new();
    let mut pending: Vec<&str> = roots.iter().map(String::as_str).collect();
    while let Some(name) = pending.pop() {
        if !name.starts_with("MLIR") || !found.insert(name) {
            continue;
        }
        match name {
            // The shared library stands for all the archives.
            "MLIR" => {
                pending.extend(dependencies.keys().filter(|name| !name.contains("CAPI") && !name.contains("Test")))
            }
            _ => pending.extend(dependencies.get(name).iter().flat_map(|list| list.split([';', ':', '>']))),
        }
    }
    found
}

fn link_archives(library_directory: &Path, libraries: &BTreeSet<&str>, out: &Path) -> Result<()> {
    let archives = libraries.iter().filter(|name| get_archive_path(library_directory, name).is_file());
    if env::var("CARGO_CFG_TARGET_OS")? == "macos" {
        archives.for_each(|name| println!("cargo::rustc-link-lib=static:-bundle={name}"));
        return Ok(());
    }
    // The archives have cyclic dependencies, which GNU ld resolves only within a group, so write a linker script.
    let files: String = archives.map(|name| format!("{:?}\n", get_archive_path(library_directory, name))).collect();
    fs::write(get_archive_path(out, "mlir_group"), format!("GROUP(\n{files})\n"))?;
    println!("cargo::rustc-link-search=native={}", out.display());
    println!("cargo::rustc-link-lib=static:-bundle=mlir_group");
    Ok(())
}
