//! Compiled kernels on disk, shared between processes.
//!
//! A file is named by a hash of the compiler, its options and the source, and holds an image followed by a checksum.
//! Corrupt files and write errors are ignored.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::{env, process, thread};

use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

/// The total size to which each process prunes the cache, on its first write.
const MAX_CACHE_BYTES: u64 = 1 << 30;
const EXTENSION: &str = "kernel";

pub struct DiskCache {
    directory: PathBuf,
    seed: u64,
    pruned: Once,
}

impl DiskCache {
    /// `compiler` identifies everything other than the source that determines an image.
    pub fn open(compiler: &str) -> Option<Self> {
        let get_path_variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let directory = match get_path_variable("FERRO_KERNEL_CACHE") {
            Some(directory) if directory.as_os_str() == "off" => return None,
            Some(directory) => directory,
            None => get_path_variable("XDG_CACHE_HOME")
                .or_else(|| Some(env::home_dir()?.join(".cache")))?
                .join("ferro/kernels"),
        };
        Some(Self { directory, seed: xxh3_64(compiler.as_bytes()), pruned: Once::new() })
    }

    pub fn read_image(&self, source: &str) -> Option<Vec<u8>> {
        let contents = fs::read(self.get_path(source)).ok()?;
        let (image, &checksum) = contents.split_last_chunk()?;
        (u128::from_le_bytes(checksum) == xxh3_128(image)).then(|| image.to_vec())
    }

    pub fn write_image(&self, source: &str, image: &[u8]) {
        self.pruned.call_once(|| prune_directory(&self.directory, MAX_CACHE_BYTES));
        let path = self.get_path(source);
        let temporary_path = path.with_extension(format!("{}-{:?}.{EXTENSION}", process::id(), thread::current().id()));
        _ = (DirBuilder::new().recursive(true).mode(0o700).create(&self.directory))
            .and_then(|()| fs::write(&temporary_path, [image, &xxh3_128(image).to_le_bytes()].concat()))
            .and_then(|()| fs::rename(&temporary_path, path));
    }

    fn get_path(&self, source: &str) -> PathBuf {
        self.directory.join(format!("{:032x}.{EXTENSION}", xxh3_128_with_seed(source.as_bytes(), self.seed)))
    }
}

/// Removes the oldest cache files in `directory`, until the rest have at most `limit` bytes.
fn prune_directory(directory: &Path, limit: u64) {
    let paths = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let describe =
        |path: PathBuf| path.metadata().ok().map(|metadata| (metadata.modified().ok(), metadata.len(), path));
    let mut files: Vec<_> =
        paths.filter(|path| path.extension() == Some(EXTENSION.as_ref())).filter_map(describe).collect();
    files.sort();
    let mut total = 0;
    for (_, bytes, path) in files.into_iter().rev() {
        total += bytes;
        if total > limit {
            _ = fs::remove_file(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_intact_image_from_the_same_compiler_is_read_back() {
        let directory = env::temp_dir().join(format!("ferro-cache-test-{}", process::id()));
        let make_cache = |seed| DiskCache { directory: directory.clone(), seed, pruned: Once::new() };
        make_cache(1).write_image("source", b"image");
        make_cache(1).write_image("other", b"other");
        assert_eq!(make_cache(1).read_image("source").unwrap(), b"image");
        assert_eq!(make_cache(2).read_image("source"), None);
        fs::write(make_cache(1).get_path("source"), [0; 21]).unwrap();
        assert_eq!(make_cache(1).read_image("source"), None);

        fs::write(directory.join("unrelated"), [0; 100]).unwrap();
        prune_directory(&directory, 30);
        assert_eq!(directory.read_dir().unwrap().count(), 2);
        fs::remove_dir_all(directory).unwrap();
    }
}
