//! The code that `.npz` and safetensors share, as formats that hold several named arrays.

use std::{borrow::Borrow, collections::HashSet};

use super::content::Wanted;
use super::quoted;
use crate::{
    base::error::{Error, Result, bail},
    runtime::Device,
    tensor::Tensor,
};

/// The most names that an error lists. A model can have thousands, which would bury the message.
const MAX_LISTED: usize = 20;

pub(super) trait Archive {
    fn names(&self) -> &[String];

    /// Reads only the array with index `at` in `names`.
    fn load(&mut self, at: usize, dtype: Wanted, device: &Device) -> Result<Tensor>;

    fn find(&self, name: &str) -> Option<usize> {
        self.names().iter().position(|known| known == name)
    }

    fn choose(&self, key: Option<&str>) -> Result<usize> {
        match (key, self.names()) {
            (_, []) => bail!(Argument, "the file holds no array"),
            (None, [_]) => Ok(0),
            (None, names) => {
                bail!(Argument, "the file holds {} arrays, so it takes a `key`: {}", names.len(), listed(names))
            }
            (Some(key), names) => match self.find(key) {
                Some(at) => Ok(at),
                None => bail!(Argument, "the file has no array {}, only {}", quoted(key), listed(names)),
            },
        }
    }

    /// As [`load`](Self::load), with the array's name in any error.
    fn tensor(&mut self, at: usize, dtype: Wanted, device: &Device) -> Result<Tensor> {
        self.load(at, dtype, device).map_err(|error| within(&self.names()[at], error))
    }
}

fn listed(names: &[String]) -> String {
    let shown = names.iter().take(MAX_LISTED).map(|name| quoted(name)).collect::<Vec<_>>().join(", ");
    match names.len().saturating_sub(MAX_LISTED) {
        0 => shown,
        more => format!("{shown} and {more} more, which `load_all` gives"),
    }
}

pub(super) fn within(name: &str, error: Error) -> Error {
    error.at(format_args!("array {}", quoted(name)))
}

/// The first duplicate name, quoted.
pub(super) fn repeated<'a>(names: impl IntoIterator<Item = &'a String>) -> Option<String> {
    let mut seen = HashSet::new();
    names.into_iter().find(|&name| !seen.insert(name)).map(|name| quoted(name))
}

/// Collects the tensors that a user wants saved. It fails if two have the same name.
pub(super) fn gather(
    tensors: impl IntoIterator<Item = (impl AsRef<str>, impl Borrow<Tensor>)>,
) -> Result<Vec<(String, Tensor)>> {
    let tensors: Vec<_> =
        tensors.into_iter().map(|(name, tensor)| (name.as_ref().to_owned(), tensor.borrow().alias())).collect();
    match repeated(tensors.iter().map(|(name, _)| name)) {
        Some(name) => bail!(Argument, "two tensors have the name {name}"),
        None => Ok(tensors),
    }
}
