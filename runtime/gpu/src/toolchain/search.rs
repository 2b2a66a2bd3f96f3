//! The search path for vendor libraries at run time.

use std::env;
use std::path::PathBuf;

use libloading::Library;

/// Variables that may name a toolkit or an environment, in order of preference.
const ROOT_VARIABLES: [&str; 6] = ["CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "HIP_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"];
const DEFAULT_DIRECTORIES: [&str; 2] = ["/usr/local/cuda/lib64", "/opt/rocm/lib"];

/// Directories, in order. An empty path means the dynamic loader's own search path.
#[derive(Clone)]
pub struct LibrarySearchPath(Vec<PathBuf>);

impl LibrarySearchPath {
    /// `site_packages` has Python directories that may hold NVIDIA's wheels, separated as in `PATH`. They are searched
    /// first.
    pub fn new(site_packages: &str) -> Self {
        let list_children = |directory: PathBuf| {
            let mut paths =
                Vec::from_iter(directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
            paths.sort();
            paths
        };
        let list_wheel_directories =
            |site: PathBuf| list_children(site.join("nvidia")).into_iter().map(|package| package.join("lib"));
        let sites = env::split_paths(site_packages).filter(|site| site.is_absolute());
        let mut directories: Vec<PathBuf> = sites.flat_map(list_wheel_directories).collect();
        for root in
            ROOT_VARIABLES.into_iter().filter_map(env::var_os).map(PathBuf::from).filter(|root| root.is_absolute())
        {
            directories.extend([root.join("lib64"), root.join("lib")]);
            let pythons = list_children(root.join("lib")).into_iter().filter(|directory| directory.is_dir());
            directories.extend(pythons.flat_map(|python| list_wheel_directories(python.join("site-packages"))));
        }
        directories.push(PathBuf::new());
        directories.extend(DEFAULT_DIRECTORIES.map(PathBuf::from));
        Self(directories)
    }

    /// Loads library `name` permanently, if it is found. Other libraries then resolve it by its file name.
    pub fn preload_library(&self, name: String) -> Option<()> {
        self.load_library(&[name]).ok().map(std::mem::forget)
    }

    /// Loads the first of `names` that is found. The error lists what was tried.
    pub fn load_library(&self, names: &[String]) -> Result<Library, String> {
        let mut causes = String::new();
        let library = self.load_each(names).find_map(|outcome| outcome.map_err(|cause| causes += &cause).ok());
        library.ok_or_else(|| self.describe_failure(names, &causes))
    }

    /// Lazily loads every installed library with one of `names`, in order of preference. An error is the cause, in
    /// parentheses, for which an existing file does not load.
    pub fn load_each<'a>(&'a self, names: &'a [String]) -> impl Iterator<Item = Result<Library, String>> + 'a {
        let paths = names.iter().flat_map(|name| self.0.iter().map(move |directory| directory.join(name)));
        // SAFETY: loading runs the initialisers of a vendor library, from a directory where the user installed it.
        paths.filter_map(|path| match unsafe { Library::new(&path) } {
            Ok(library) => Some(Ok(library)),
            Err(error) => (path.is_absolute() && path.exists()).then(|| {
                let cause = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
                Err(format!(" ({cause})"))
            }),
        })
    }

    pub fn describe_failure(&self, names: &[String], causes: &str) -> String {
        let directories = Vec::from_iter(self.0.iter().filter(|directory| directory.is_dir()));
        format!("cannot load {} from the loader's path or from {directories:?}{causes}", names.join(" or "))
    }
}
