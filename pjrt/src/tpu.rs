//! Finding Google's TPU plugin, `libtpu`, and the chips that it drives.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::{Client, ClientOptions, Code, Error, Plugin, Result};

const LIBRARY_VARIABLE: &str = "TPU_LIBRARY_PATH";
const PCI_DIRECTORY: &str = "/sys/bus/pci/devices";
const GOOGLE_VENDOR_ID: &str = "0x1ae0";
/// Google's other PCI devices, such as its virtual network card, have other ids.
const TPU_DEVICE_IDS: &[&str] =
    &["0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076", "0x007c", "0x0083"];

impl Plugin {
    /// Loads `libtpu` from `TPU_LIBRARY_PATH`, or from the package `libtpu` of the active Python environment. That needs
    /// no TPU, so it suits [compiling ahead of time](crate::Topology). `libtpu` may query Google Cloud's metadata server,
    /// unless `TPU_SKIP_MDS_QUERY=1` is set.
    pub fn tpu() -> Result<Self> {
        Self::load(find_library()?)
    }
}

impl Client {
    /// Starts [`Plugin::tpu`] on this machine's TPUs. If there is none, this fails without loading the library.
    pub fn tpu() -> Result<Self> {
        if !has_tpu(Path::new(PCI_DIRECTORY)) {
            return Err(Error::new(
                Code::NotFound,
                format_args!("this machine has no TPU: {PCI_DIRECTORY} lists none"),
            ));
        }
        Self::new(Plugin::tpu()?, &ClientOptions::new())
    }
}

fn find_library() -> Result<PathBuf> {
    if let Some(path) = env::var_os(LIBRARY_VARIABLE) {
        return Ok(path.into());
    }
    let environments = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let prefixes = environments.chain(env::home_dir().map(|home| home.join(".local"))).chain(["/usr/local".into()]);
    prefixes.into_iter().find_map(|prefix| find_in_prefix(&prefix)).ok_or_else(|| {
        let message = format_args!("cannot find libtpu.so: run `pip install libtpu`, or set {LIBRARY_VARIABLE} to it");
        Error::new(Code::NotFound, message)
    })
}

fn find_in_prefix(prefix: &Path) -> Option<PathBuf> {
    let pythons = fs::read_dir(prefix.join("lib")).ok()?.flatten().map(|entry| entry.path());
    let directories = pythons.flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.join(name)));
    directories.map(|directory| directory.join("libtpu/libtpu.so")).find(|library| library.is_file())
}

fn has_tpu(pci_directory: &Path) -> bool {
    fs::read_dir(pci_directory).into_iter().flatten().flatten().any(|entry| {
        let [vendor, device] =
            ["vendor", "device"].map(|name| fs::read_to_string(entry.path().join(name)).unwrap_or_default());
        vendor.trim() == GOOGLE_VENDOR_ID && TPU_DEVICE_IDS.contains(&device.trim())
    })
}
