//! How build scripts find native libraries and their headers.
//!
//! If a library's environment variable is set, no other prefix is searched, so that a wrong setting is an error.
//! Otherwise pkg-config is queried, and then the default prefixes are tried.
#![forbid(unsafe_code)]

mod llvm;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
pub use llvm::Llvm;

/// The description of a library to find.
pub struct NativeLibrary {
    name: &'static str,
    variable: &'static str,
    header: &'static str,
    wheel: Option<&'static str>,
}

/// The location of a native library.
pub struct LibraryLocation {
    /// The directory to put on the include path.
    pub include: PathBuf,
}

impl NativeLibrary {
    /// `name` is pkg-config's, `variable` may hold a prefix or an include directory, and `header` is a path in that.
    pub fn new(name: &'static str, variable: &'static str, header: &'static str) -> Self {
        Self { name, variable, header, wheel: None }
    }

    /// Also looks in this directory of the active Python environment's packages.
    pub fn with_wheel_directory(self, directory: &'static str) -> Self {
        Self { wheel: Some(directory), ..self }
    }

    pub fn find(&self) -> Result<LibraryLocation> {
        self.find_with_prefixes([])
    }

    /// Tries `prefixes` after the library's variable, and before the default ones.
    pub fn find_with_prefixes(&self, prefixes: impl IntoIterator<Item = PathBuf>) -> Result<LibraryLocation> {
        let defaults = || prefixes.into_iter().chain(self.list_default_roots()).collect();
        println!("cargo::rerun-if-env-changed={}", self.variable);
        let roots = env::var_os(self.variable).map_or_else(defaults, |root| vec![root.into()]);
        let location = self.find_under(&roots)?;
        println!("cargo::rerun-if-changed={}", location.include.join(self.header).display());
        Ok(location)
    }

    fn list_default_roots(&self) -> Vec<PathBuf> {
        let probed = pkg_config::Config::new().cargo_metadata(false).probe(self.name);
        let mut roots = probed.map(|library| library.include_paths).unwrap_or_default();
        for environment in ["CONDA_PREFIX", "VIRTUAL_ENV"].into_iter().filter_map(env::var_os).map(PathBuf::from) {
            let pythons = environment.join("lib").read_dir().into_iter().flatten().flatten();
            let wheels = pythons.filter_map(|python| Some(python.path().join("site-packages").join(self.wheel?)));
            roots.extend(wheels.filter(|directory| directory.is_dir()).chain([environment]));
        }
        roots.extend(["/usr/local", "/opt/homebrew", "/usr"].map(PathBuf::from));
        roots
    }

    fn find_under(&self, roots: &[PathBuf]) -> Result<LibraryLocation> {
        let mut candidates = roots.iter().flat_map(|root| [root.join("include"), root.clone()]);
        match candidates.find(|directory| directory.join(self.header).is_file()) {
            Some(include) => Ok(LibraryLocation { include }),
            None => {
                let searched: Vec<_> = roots.iter().map(PathBuf::as_path).map(Path::to_string_lossy).collect();
                let Self { name, variable, header, .. } = self;
                bail!("{name}: no `{header}` under {}; set {variable} to where it is installed", searched.join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_first_root_with_the_header() {
        let crate_directory = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
        let location = NativeLibrary::new("demo", "DEMO_ROOT", "lib.rs")
            .find_under(&[crate_directory.clone(), crate_directory.join("src")])
            .unwrap();
        assert_eq!(location.include, crate_directory.join("src"));
    }

    #[test]
    fn error_lists_the_searched_roots_and_the_variable() {
        let error = NativeLibrary::new("demo", "DEMO_ROOT", "demo.h").find_under(&["/nowhere".into()]).err().unwrap();
        assert_eq!(error.to_string(), "demo: no `demo.h` under /nowhere; set DEMO_ROOT to where it is installed");
    }
}
