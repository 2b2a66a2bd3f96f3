//! Links the parts of LLVM that Ferro uses, statically. `llvm-sys` would copy every library, for every target, into its
//! own archive.

const COMPONENTS: [&str; 4] = ["x86codegen", "aarch64codegen", "scalaropts", "executionengine"];

fn main() -> anyhow::Result<()> {
    let llvm = ferro_locate::Llvm::find()?;
    println!("cargo::rerun-if-changed=src/promote.cpp");
    let mut shim = cc::Build::new();
    shim.cpp(true).cpp_link_stdlib(None).warnings(false).opt_level(1).flags(llvm.get_cxx_flags()?.split_whitespace());
    shim.file("src/promote.cpp").try_compile("ferro_promote")?;
    llvm.link(&COMPONENTS)
}
