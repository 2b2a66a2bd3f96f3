//! With the `bindgen` feature, generates the declarations from the headers. Without it, does nothing.

fn main() -> anyhow::Result<()> {
    println!("cargo::rerun-if-changed=include");
    #[cfg(feature = "bindgen")]
    {
        use ferro_locate::NativeLibrary;
        generate::write_module("pjrt", &NativeLibrary::new("pjrt", "PJRT_ROOT", "xla/pjrt/c/pjrt_c_api.h"))?;
        generate::write_module("ffi", &NativeLibrary::new("xla-ffi", "XLA_FFI_ROOT", "xla/ffi/api/c_api.h"))?;
    }
    Ok(())
}

#[cfg(feature = "bindgen")]
mod generate {
    use std::fmt::Write;
    use std::path::{Path, PathBuf};
    use std::{env, fs};

    use anyhow::{Context, Result};

    /// Writes `NAME.rs` from `include/NAME.h`, and `NAME_sizes.rs`, which pairs each struct's size in Rust and in C.
    pub fn write_module(name: &str, library: &ferro_locate::NativeLibrary) -> Result<()> {
        let include = library.find()?.include;
        let output_directory = PathBuf::from(env::var("OUT_DIR")?);
        let declarations = bindgen::builder()
            .header(format!("include/{name}.h"))
            .clang_arg(format!("-I{}", include.display()))
            .allowlist_item("(PJRT|PLUGIN_Profiler|XLA_FFI)_.*|PjRtCApiTpuInitType")
            .ignore_functions()
            .default_enum_style(bindgen::EnumVariation::NewType { is_bitfield: false, is_global: true })
            .constified_enum(".*_STRUCT_SIZE")
            .prepend_enum_name(false)
            .generate_comments(false)
            .layout_tests(false)
            .derive_debug(false)
            .use_core()
            .generate()
            .with_context(|| format!("generating declarations from include/{name}.h"))?
            .to_string();
        fs::write(output_directory.join(format!("{name}.rs")), &declarations)?;
        write_size_table(name, &declarations, &include, &output_directory)
    }

    fn write_size_table(name: &str, declarations: &str, include: &Path, output_directory: &Path) -> Result<()> {
        // Only complete structs have a size in C; bindgen gives the opaque ones no public field.
        let lines: Vec<_> = declarations.lines().collect();
        let complete = lines.windows(2).filter(|pair| pair[1].trim_start().starts_with("pub "));
        let structs = complete.filter_map(|pair| pair[0].strip_prefix("pub struct ")?.strip_suffix(" {"));

        let mut c = format!("#include \"{name}.h\"\n");
        let mut rust = String::from("[\n");
        for name in structs {
            writeln!(c, "const size_t size_of_{name} = sizeof(struct {name});")?;
            let c_size = format!("{{ unsafe extern \"C\" {{ safe static size_of_{name}: usize; }} size_of_{name} }}");
            writeln!(rust, "(\"{name}\", size_of::<{name}>(), {c_size}),")?;
        }
        fs::write(output_directory.join(format!("{name}_sizes.rs")), rust + "]")?;
        let source = output_directory.join(format!("{name}_sizes.c"));
        fs::write(&source, c)?;
        Ok(cc::Build::new().file(source).include("include").include(include).try_compile(&format!("{name}_sizes"))?)
    }
}
