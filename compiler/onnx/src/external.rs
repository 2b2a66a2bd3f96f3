//! Reads the data that a tensor stores in another file of the model's directory.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use crate::error::{Error, Result, bail, ensure};
use crate::proto;

/// Reads the `byte_count` bytes that `entries` locate in the directory of `model_path`.
pub fn read_external_data(entries: &[proto::Entry], model_path: Option<&Path>, byte_count: usize) -> Result<Vec<u8>> {
    let find_entry = |key| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
    let parse_size = |key, default: u64| {
        let parse = |text: &str| text.parse().map_err(|_| Error::invalid(format!("`{key}` is `{text}`, not a size")));
        find_entry(key).map_or(Ok(default), parse)
    };
    let Some(location) = find_entry("location") else { bail!("the external data has no `location`") };
    let Some(model_path) = model_path else {
        bail!("the data is in `{location}`, so the model must be loaded by path")
    };
    let (offset, length) = (parse_size("offset", 0)?, parse_size("length", byte_count as u64)?);
    ensure!(length == byte_count as u64, "the tensor needs {byte_count} bytes, but `length` is {length}");

    let to_error = |error: std::io::Error| Error::invalid(format!("cannot read `{location}`: {error}"));
    let Some(path) = resolve_location(model_path, Path::new(location)).map_err(to_error)? else {
        bail!("the external data `{location}` is outside the model's directory");
    };
    // Opening a FIFO would block, so the type is checked first.
    let metadata = path.metadata().map_err(to_error)?;
    ensure!(metadata.is_file(), "the external data `{location}` is not a regular file");
    let size = metadata.len();
    ensure!(offset.saturating_add(length) <= size, "`{location}` has {size} bytes, not {length} from offset {offset}");
    let mut file = File::open(path).map_err(to_error)?;
    let mut data = vec![0; byte_count];
    file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut data)).map_err(to_error)?;
    Ok(data)
}

/// The canonical path of `location`, or `None` if its components or a symbolic link leave the model's directory.
///
/// If `model_path` is itself a link, as in Hugging Face's cache, the directory of its target is the model's too.
fn resolve_location(model_path: &Path, location: &Path) -> std::io::Result<Option<PathBuf>> {
    if !location.components().all(|component| matches!(component, Component::Normal(_) | Component::CurDir)) {
        return Ok(None);
    }
    // The parent of a bare file name is the empty path.
    let directory = Path::new(".").join(model_path.parent().unwrap_or(model_path)).canonicalize()?;
    let path = directory.join(location).canonicalize()?;
    let target = model_path.canonicalize()?;
    let is_inside = path.starts_with(&directory) || target.parent().is_some_and(|parent| path.starts_with(parent));
    Ok(is_inside.then_some(path))
}
