//! Arrays in files: `.npy`, `.npz` and safetensors.

mod npy;

use std::fs::File;
use std::io::{BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use pjrt::{Array, SafeTensors};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

#[derive(Clone, Copy, PartialEq)]
enum FileFormat {
    Npy,
    Npz,
    SafeTensors,
}

impl FileFormat {
    fn from_path(path: &Path) -> Result<Self> {
        Ok(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("npy") => Self::Npy,
            Some("npz") => Self::Npz,
            Some("safetensors") => Self::SafeTensors,
            _ => bail!("{} does not end in .npy, .npz or .safetensors", path.display()),
        })
    }
}

/// The arrays that one input of the command line selects.
pub enum Input {
    /// A `.npy` file or `FILE:NAME`, with that text.
    Array(String, Array),
    Archive(Archive),
}

pub struct Archive {
    pub path: String,
    /// Each array with its name.
    pub entries: Vec<(String, Array)>,
    /// Whether the format keeps the order in which named arrays were saved.
    pub is_ordered: bool,
}

/// Reads `FILE` or `FILE:NAME`.
pub fn read_input(input: &Path) -> Result<Input> {
    let (path, name) = split_name(input);
    let (display_path, format) = (path.display(), FileFormat::from_path(path)?);
    let mut entries = match format {
        FileFormat::Npy => {
            ensure!(name.is_none(), "{display_path} holds one array, which has no name");
            return Ok(Input::Array(
                display_path.to_string(),
                read_npy(path).with_context(|| format!("cannot read {display_path}"))?,
            ));
        }
        FileFormat::Npz => read_npz(path, name).with_context(|| format!("cannot read {display_path}"))?,
        FileFormat::SafeTensors => read_safetensors(path, name)?,
    };
    Ok(match name {
        Some(name) => Input::Array(format!("{display_path}:{name}"), entries.swap_remove(0).1),
        None => {
            Input::Archive(Archive { path: display_path.to_string(), entries, is_ordered: format == FileFormat::Npz })
        }
    })
}

/// Writes all arrays to one archive, under `names`, or each to a `.npy` file.
pub fn write_outputs(paths: &[PathBuf], names: &[String], arrays: &[Array]) -> Result<()> {
    let formats = paths.iter().map(|path| FileFormat::from_path(path)).collect::<Result<Vec<_>>>()?;
    // Unsupported dtypes are detected before any file is written.
    let headers = || arrays.iter().map(npy::encode_header).collect::<Result<Vec<_>>>();
    match formats[..] {
        [FileFormat::Npz] => {
            let headers = headers()?;
            write_file(&paths[0], |file| write_npz(file, names, &headers, arrays))
        }
        [FileFormat::SafeTensors] => {
            let bytes = SafeTensors::serialize(names.iter().map(String::as_str).zip(arrays.iter().map(Array::view)))?;
            write_file(&paths[0], |mut file| Ok(file.write_all(&bytes)?))
        }
        _ if formats == vec![FileFormat::Npy; arrays.len()] => (paths.iter().zip(headers()?).zip(arrays))
            .try_for_each(|((path, header), array)| write_file(path, |file| write_npy(file, &header, array))),
        _ => bail!(
            "the program has {} outputs: name a .npy file for each, or one .npz or .safetensors file",
            arrays.len()
        ),
    }
}

fn write_file(path: &Path, write: impl FnOnce(File) -> Result<()>) -> Result<()> {
    File::create(path).map_err(Into::into).and_then(write).with_context(|| format!("cannot write {}", path.display()))
}

fn write_npy(mut file: impl Write, header: &[u8], array: &Array) -> Result<()> {
    Ok([header, array.bytes()].iter().try_for_each(|part| file.write_all(part))?)
}

/// Both a path and a name may hold colons, so the split is at the first one that follows an extension.
fn split_name(input: &Path) -> (&Path, Option<&str>) {
    let text = input.to_str().unwrap_or_default();
    let mut splits = text.match_indices(':').map(|(offset, _)| (Path::new(&text[..offset]), Some(&text[offset + 1..])));
    splits.find(|(path, _)| FileFormat::from_path(path).is_ok()).unwrap_or((input, None))
}

fn read_npy(path: &Path) -> Result<Array> {
    let file = File::open(path)?;
    npy::read_array(&file, file.metadata()?.len())
}

fn read_npz(path: &Path, requested_name: Option<&str>) -> Result<Vec<(String, Array)>> {
    let mut archive = ZipArchive::new(BufReader::new(File::open(path)?))?;
    let (mut names, mut arrays) = (Vec::new(), Vec::new());
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let name = entry.name().strip_suffix(".npy").unwrap_or(entry.name()).to_owned();
        if requested_name.is_none_or(|requested_name| requested_name == name) {
            let len = entry.size();
            arrays.push((name.clone(), npy::read_array(entry, len).with_context(|| format!("in `{name}`"))?));
        }
        names.push(name);
    }
    if let (Some(requested_name), []) = (requested_name, &arrays[..]) {
        bail!("no array is named `{requested_name}`; it has {}", names.join(", "));
    }
    Ok(arrays)
}

fn write_npz(file: File, names: &[String], headers: &[Vec<u8>], arrays: &[Array]) -> Result<()> {
    let mut archive = ZipWriter::new(file);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    for ((name, header), array) in names.iter().zip(headers).zip(arrays) {
        archive.start_file(format!("{name}.npy"), options)?;
        write_npy(&mut archive, header, array)?;
    }
    Ok(archive.finish().map(drop)?)
}

fn read_safetensors(path: &Path, requested_name: Option<&str>) -> Result<Vec<(String, Array)>> {
    let file = SafeTensors::open(path)?;
    let names = requested_name.map_or_else(|| file.names(), |name| vec![name.to_owned()]);
    names.into_iter().map(|name| Ok((name.clone(), file.get(&name)?.to_array()?))).collect()
}
