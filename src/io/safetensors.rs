//! Reads and writes the safetensors format: the length of a JSON header, the header, and the elements.
//!
//! The safetensors crate only validates the header here. Its own reader and writer need the whole file in memory.

use std::{
    borrow::Borrow,
    cmp::Reverse,
    collections::BTreeMap,
    fmt,
    io::{Seek, SeekFrom, Write},
    path::Path,
    sync::Arc,
};

use safetensors::{
    Dtype,
    tensor::{Metadata, TensorInfo},
};
use serde::{
    Deserialize, Deserializer, Serializer,
    de::{MapAccess, Visitor},
    ser::SerializeMap,
};

use serde_json::value::RawValue;

use super::content::Wanted;
use super::{
    archive::{self, Archive},
    content::{self, Array},
    stream::{self, Input, Source},
};
use crate::{
    backends::Backend,
    base::{
        dtype::DType,
        error::{Error, Result, bail, error, shortened},
        host,
        layout::{Layout, MAX_RANK},
        literal,
    },
    interop::Foreign,
    observe::call::named,
    runtime::Device,
    tensor::Tensor,
};

/// The format's own limit on the header, in bytes.
const MAX_HEADER: usize = 100_000_000;

/// Parsing a header takes at most this many times its length in memory.
const PARSED: usize = 16;

/// Longer metadata is skipped, since it is not that of a checkpoint.
const MAX_NOTES: usize = 1 << 20;

/// The one key of a header that is not a tensor.
const METADATA: &str = "__metadata__";

fn stored(found: Dtype) -> Result<DType> {
    match DType::ALL.iter().find(|&&dtype| dtype.safetensors_code() == found) {
        Some(&dtype) => Ok(dtype),
        None => bail!(Unsupported, "the dtype {found:?} is unsupported"),
    }
}

/// Writes named tensors of any dtype as a `.safetensors` file.
///
/// ```no_run
/// # use lockstride::{Device, io};
/// io::save_safetensors("model.safetensors", io::load_all("model.npz", &Device::best()?)?)?;
/// # Ok::<(), lockstride::Error>(())
/// ```
///
/// # Errors
/// [`Argument`](crate::ErrorKind::Argument) if a name comes twice or is `__metadata__`, which the format
/// reserves, and those of [all saving](super).
#[track_caller]
pub fn save_safetensors(
    path: impl AsRef<Path>,
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
) -> Result<()> {
    // Run the user's iterator outside the named call, so that its copies are not attributed to this one.
    let tensors = archive::gather(tensors);
    named("save_safetensors", || stream::save(path.as_ref(), |out| write(out, &tensors?, &Notes::new())))
}

/// Maps a `.safetensors` file into memory, and gives read-only CPU tensors over it, with the dtypes that it stores.
///
/// Nothing is read until it is used, but for bools, which are checked. The file stays mapped while any of the tensors lives. A
/// tensor that the file does not align for its dtype is [copied](crate::copies::Reason::Misaligned).
///
/// # Safety
/// Nothing changes or truncates the file while it is mapped. Saving over it with this library is safe, since that replaces it.
///
/// # Errors
/// Those of [`load_all`](super::load_all).
#[track_caller]
pub unsafe fn map_safetensors(path: impl AsRef<Path>) -> Result<Vec<(String, Tensor)>> {
    let path = path.as_ref();
    // SAFETY: the caller's promise.
    named("map_safetensors", || unsafe { map(path) }.map_err(|why| why.at(path.display())))
}

unsafe fn map(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let opened = std::fs::File::open(path).map_err(Error::io)?;
    let (file, device) =
        (Safetensors::open(Source::of_file(opened.try_clone().map_err(Error::io)?)?)?, Device::new(Backend::Cpu)?);
    // The pages are private copies once written, so that a library which ignores the read-only mark does not crash.
    // SAFETY: the caller's promise.
    let mapped = unsafe { memmap2::MmapOptions::new().no_reserve_swap().map_copy(&opened) };
    let mapped = Arc::new(mapped.map_err(Error::io)?);
    let tensor = |TensorInfo { dtype, shape, data_offsets: (from, to) }: &TensorInfo| {
        let (dtype, bytes) = (stored(*dtype)?, &mapped[file.start as usize..][*from..*to]);
        content::check_bools(dtype, bytes, 0)?;
        let elements = Foreign::new(bytes.as_ptr().cast_mut(), &shape[..], dtype).read_only(true);
        // SAFETY: the header was validated, so these bytes hold the shape, and the owner keeps them mapped.
        unsafe { elements.into_tensor(Arc::clone(&mapped), &device) }
    };
    let named =
        |(name, info): (&String, _)| Ok((name.clone(), tensor(info).map_err(|why| archive::within(name, why))?));
    file.names.iter().zip(&file.infos).map(named).collect()
}

/// The texts in a header's metadata, by name.
pub(crate) type Notes = BTreeMap<String, String>;

/// As [`save_safetensors`], with metadata.
pub(crate) fn save_with_notes(path: &Path, tensors: Vec<(String, Tensor)>, notes: &Notes) -> Result<()> {
    stream::save(path, |out| write(out, &archive::gather(tensors)?, notes))
}

/// Opens a safetensors file of any name. `check` sees its metadata before any tensor is read.
pub(crate) fn load_with_notes<T>(
    path: &Path,
    device: &Device,
    check: impl FnOnce(&Notes) -> Result<T>,
) -> Result<(T, Vec<(String, Tensor)>)> {
    let mut file = Safetensors::open(Source::open(path)?)?;
    let (checked, as_stored) = (check(&file.notes)?, Wanted { dtype: None, keeps_integers: true, slices: None });
    let tensors = (0..file.names.len()).map(|at| Ok((file.names[at].clone(), file.tensor(at, as_stored, device)?)));
    Ok((checked, tensors.collect::<Result<_>>()?))
}

fn write(out: &mut dyn Write, tensors: &[(String, Tensor)], notes: &Notes) -> Result<()> {
    if tensors.iter().any(|(name, _)| name == METADATA) {
        bail!(Argument, "the format reserves the name {METADATA:?}");
    }
    // Store the widest dtypes first, which aligns every tensor for readers that map the file. The header keeps the
    // user's order.
    let mut order: Vec<_> = (0..tensors.len()).collect();
    order.sort_by_key(|&at| Reverse(tensors[at].1.dtype().size()));
    let (mut offsets, mut start) = (vec![(0, 0); tensors.len()], 0usize);
    for &at in &order {
        let tensor = &tensors[at].1;
        let end = tensor.numel().checked_mul(tensor.dtype().size()).and_then(|len| start.checked_add(len));
        offsets[at] = (start, end.ok_or_else(|| error!(Limit, "the tensors take more than {} bytes", usize::MAX))?);
        start = offsets[at].1;
    }

    let mut entries = tensors.iter().zip(offsets).map(|((name, tensor), data_offsets)| {
        (name, TensorInfo { dtype: tensor.dtype().safetensors_code(), shape: tensor.shape().into(), data_offsets })
    });
    let mut header = Vec::new();
    let mut json = serde_json::Serializer::new(&mut header);
    let mut map = json.serialize_map(None).map_err(Error::io)?;
    if !notes.is_empty() {
        map.serialize_entry(METADATA, notes).map_err(Error::io)?;
    }
    entries
        .try_for_each(|(name, info)| map.serialize_entry(name, &info))
        .and_then(|()| map.end())
        .map_err(Error::io)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    if header.len() > MAX_HEADER {
        bail!(Limit, "the header takes {} bytes, and the limit is {MAX_HEADER}", header.len());
    }
    out.write_all(&(header.len() as u64).to_le_bytes()).and_then(|()| out.write_all(&header)).map_err(Error::io)?;
    order.iter().map(|&at| &tensors[at]).try_for_each(|(name, tensor)| {
        content::write_elements(out, tensor).map_err(|error| archive::within(name, error))
    })
}

pub(super) struct Safetensors<'a> {
    source: Source<Input<'a>>,
    /// Where the elements start in the file.
    start: u64,
    names: Vec<String>,
    infos: Vec<TensorInfo>,
    notes: Notes,
}

impl<'a> Safetensors<'a> {
    pub(super) fn open(mut source: Source<Input<'a>>) -> Result<Self> {
        let mut take = |len| source.take(len)?.ok_or_else(|| error!(Format, "the file ends inside its header"));
        let len = literal::bits_of(&take(8)?);
        if len > MAX_HEADER as u64 {
            bail!(
                Format,
                "this is not a .safetensors file: its header claims {len} bytes, and the limit is {MAX_HEADER}"
            );
        }
        let header = take(len as usize)?;
        // serde aborts if it cannot allocate, and its errors quote the input whole.
        host::check_room(PARSED * header.len()).map_err(|why| why.at(format_args!("a header of {len} bytes")))?;
        let malformed = |why: &dyn fmt::Display| error!(Format, "the header is malformed: {}", shortened(why, 500));
        let Entries(entries, notes) = serde_json::from_slice(&header).map_err(|why| malformed(&why))?;
        if let Some(name) = archive::repeated(entries.iter().map(|(name, _)| name)) {
            bail!(Format, "two arrays have the name {name}");
        }

        let mut by_offset = entries.clone();
        by_offset.sort_by_key(|(_, info)| info.data_offsets);
        let promised = Metadata::new(None, by_offset).map_err(|why| malformed(&why))?.data_len();
        if promised as u64 != source.left {
            bail!(Format, "the header promises {promised} bytes of elements, and {} follow it", source.left);
        }
        let (names, infos) = entries.into_iter().unzip();
        Ok(Self { source, start: 8 + len, names, infos, notes })
    }
}

impl Archive for Safetensors<'_> {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn load(&mut self, at: usize, dtype: Wanted, device: &Device) -> Result<Tensor> {
        let info = &self.infos[at];
        if info.shape.len() > MAX_RANK {
            bail!(Limit, "it has {} dimensions, and the limit is {MAX_RANK}", info.shape.len());
        }
        let array = Array { stored: stored(info.dtype)?, layout: Layout::of(&info.shape)?, big_endian: false };
        self.source.reader.seek(SeekFrom::Start(self.start + info.data_offsets.0 as u64)).map_err(Error::io)?;
        array.load(self.source.lend(), dtype, device)
    }
}

/// The tensors of a header, and its metadata. A map would lose the tensors' order, and hide a name that comes twice.
struct Entries(Vec<(String, TensorInfo)>, Notes);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(header: D) -> Result<Self, D::Error> {
        header.deserialize_map(Self(Vec::new(), Notes::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of named tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<String>()? {
            if name == METADATA {
                // Metadata that is not the format's map of texts keeps no tensor from loading.
                let text = map.next_value::<&RawValue>()?.get();
                self.1 =
                    if text.len() <= MAX_NOTES { serde_json::from_str(text).unwrap_or_default() } else { Notes::new() };
            } else {
                self.0.push((name, map.next_value()?));
            }
        }
        Ok(self)
    }
}
