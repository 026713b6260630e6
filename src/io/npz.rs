//! Reads and writes NumPy's `.npz` format, a zip archive of `.npy` files. SciPy's sparse format builds on it.

use std::{
    borrow::Borrow,
    collections::HashSet,
    io::{self, Read, Seek, Write},
    path::Path,
};

use zip::{CompressionMethod, ZipArchive, ZipWriter, result::ZipError, write::SimpleFileOptions};

use super::content::Wanted;
use super::{
    archive::{self, Archive},
    error_latch::ErrorLatch,
    npy, quoted,
    stream::{self, Input, MAX_RATIO, Source, unreadable},
};
use crate::{
    base::error::{Error, Result, bail, error},
    observe::call::named,
    runtime::Device,
    tensor::Tensor,
};

/// Where macOS puts files of its own in an archive.
const MACOS: &str = "__MACOSX/";

/// Writes named tensors as an uncompressed `.npz` file, as `numpy.savez` does.
///
/// ```no_run
/// # use lockstride::{DType, Device, Tensor, io};
/// let x = Tensor::arange(6, DType::F32, &Device::best()?)?;
/// io::save_npz("both.npz", [("row", &x), ("table", &x.view([2, 3])?)])?;
/// # Ok::<(), lockstride::Error>(())
/// ```
///
/// # Errors
/// [`Argument`](crate::ErrorKind::Argument) if a name comes twice or NumPy would change it,
/// [`Unsupported`](crate::ErrorKind::Unsupported) for bf16, and those of [all saving](super).
#[track_caller]
pub fn save_npz(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
) -> Result<()> {
    // Run the user's iterator outside the named call, so that its copies are not attributed to this one.
    let tensors = archive::gather(tensors);
    named("save_npz", || {
        stream::save(path.as_ref(), |out| {
            let mut npz = Writer::new(out, CompressionMethod::Stored);
            let tensors = tensors?;
            // NumPy tries a name as it is before it appends `.npy`, so an array `x.npy` would be hidden by an array
            // `x`.
            let names: HashSet<_> = tensors.iter().map(|(name, _)| &name[..]).collect();
            let is_shadowed = |name: &str| name.strip_suffix(".npy").is_some_and(|stem| names.contains(stem));
            if let Some((name, _)) = tensors.iter().find(|(name, _)| is_shadowed(name) || name.starts_with(MACOS)) {
                bail!(Argument, "an array named {} could not be found again by that name", quoted(name));
            }
            tensors.iter().try_for_each(|(name, tensor)| npz.tensor(name, tensor))?;
            npz.finish()
        })
    })
}

pub(super) struct Writer<W: Write + Seek> {
    zip: ZipWriter<ErrorLatch<W>>,
    options: SimpleFileOptions,
}

impl<W: Write + Seek> Writer<W> {
    pub(super) fn new(out: W, method: CompressionMethod) -> Self {
        // Like NumPy, always use zip64, without which a member is limited to 4 GiB.
        Self {
            zip: ZipWriter::new(ErrorLatch::new(out)),
            options: SimpleFileOptions::DEFAULT.compression_method(method).large_file(true),
        }
    }

    pub(super) fn tensor(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        npy::write(self.start(name)?, tensor).map_err(|error| archive::within(name, error))
    }

    pub(super) fn start(&mut self, name: &str) -> Result<&mut dyn Write> {
        let member = format!("{name}.npy");
        // Python truncates a member's name at a NUL.
        if name.contains('\0') || member.len() > u16::MAX.into() {
            bail!(Argument, "the name {} has a NUL or is too long for a zip archive", quoted(name));
        }
        self.zip.start_file(member, self.options).map_err(Error::io)?;
        Ok(&mut self.zip)
    }

    pub(super) fn finish(self) -> Result<()> {
        self.zip.finish().map_err(Error::io)?.finish().map_err(Error::io)
    }
}

pub(super) struct Npz<'a> {
    zip: ZipArchive<Input<'a>>,
    names: Vec<String>,
    /// For each name, its index among the archive's members.
    members: Vec<usize>,
    /// The length of the file.
    len: u64,
}

impl<'a> Npz<'a> {
    pub(super) fn open(source: Source<Input<'a>>) -> Result<Self> {
        let mut zip = ZipArchive::new(source.reader).map_err(broken)?;
        if zip.has_duplicate_names() {
            bail!(Format, "two arrays have the same name");
        }
        // Overlapping members are how a zip bomb unpacks to more than compression alone allows.
        if zip.has_overlapping_files().map_err(broken)? {
            bail!(Format, "the archive's members overlap");
        }
        let (mut names, mut members) = (Vec::new(), Vec::new());
        for (member, name) in zip.file_names().enumerate() {
            let name = name.map_err(broken)?;
            // Skip folder entries, which repacking by hand adds, and the folder that macOS adds.
            if !name.ends_with('/') && !name.starts_with(MACOS) {
                names.push(name.strip_suffix(".npy").unwrap_or(&name).to_owned());
                members.push(member);
            }
        }
        match archive::repeated(&names) {
            Some(name) => bail!(Format, "two arrays have the name {name}"),
            None => Ok(Self { zip, names, members, len: source.left }),
        }
    }

    pub(super) fn read<T>(&mut self, at: usize, read: impl FnOnce(Source<&mut dyn Read>) -> Result<T>) -> Result<T> {
        let mut member = self.zip.by_index(self.members[at]).map_err(broken)?;
        let ratio = if member.compression() == CompressionMethod::Stored { 1 } else { MAX_RATIO };
        let left = member.size().min(member.compressed_size().min(self.len).saturating_mul(ratio));
        let value = read(Source { left, reader: &mut member })?;
        // Read to the member's end, where the zip reader verifies the checksum.
        io::copy(&mut member, &mut io::sink()).map_err(unreadable)?;
        Ok(value)
    }
}

impl Archive for Npz<'_> {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn load(&mut self, at: usize, dtype: Wanted, device: &Device) -> Result<Tensor> {
        self.read(at, |source| npy::read(source, dtype, device))
    }
}

fn broken(why: ZipError) -> Error {
    match why {
        ZipError::Io(why) => unreadable(why),
        ZipError::UnsupportedArchive(_) | ZipError::CompressionMethodNotSupported(_) => {
            error!(
                Unsupported,
                "archives that are encrypted, split or compressed other than by deflate are unsupported: {why}"
            )
        }
        _ => error!(Format, "this is not a whole .npz file: {why}"),
    }
}
