//! The public `Parameters`: a model's weights, by name.

use std::collections::BTreeMap;

use sha2::{Digest as _, Sha256};

use crate::{
    autograd::{Gradients, TensorLike, Var},
    base::error::{Result, bail, error},
    io::quoted,
    observe::call::named,
    tensor::{Tensor, digest::Digest},
};

/// A model's weights, in the order of their names. They are variables, or plain tensors once [detached](Self::detach).
///
/// An [`Optimizer`](super::Optimizer) and a [`Checkpoint`](super::Checkpoint) change them in place, so every handle to one
/// stays current.
#[derive(Clone, Debug)]
pub struct Parameters<T = Var>(BTreeMap<String, T>);

impl Default for Parameters {
    fn default() -> Self {
        Self::new()
    }
}

impl Parameters {
    /// An empty set.
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// Adds a contiguous tensor of floats, and returns its variable.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) if the name is taken or the tensor is not contiguous.
    /// [`Overlap`](crate::ErrorKind::Overlap) if it shares elements with another parameter, and
    /// [`Device`](crate::ErrorKind::Device) if the others are on another device.
    #[track_caller]
    pub fn insert(&mut self, name: impl Into<String>, tensor: Tensor) -> Result<Var> {
        let name = name.into();
        named("Parameters::insert", || {
            if self.0.contains_key(&name) {
                bail!(Argument, "there is a parameter {} already", quoted(&name));
            }
            if !tensor.is_contiguous() {
                bail!(Argument, "{} has {}, and must be contiguous; call `contiguous`", quoted(&name), tensor.layout());
            }
            tensor.buffer().check_writable().map_err(|why| why.at(quoted(&name)))?;
            self.0.values().take(1).try_for_each(|other| other.device().check_same(tensor.device()))?;
            if let Some((other, _)) = self.iter().find(|(_, other)| other.value().may_overlap(&tensor)) {
                bail!(
                    Overlap,
                    "{} shares elements with {}; to tie weights, use one parameter twice",
                    quoted(&name),
                    quoted(other)
                );
            }
            Ok(self.0.entry(name).insert_entry(Var::new(tensor)?).get().clone())
        })
    }

    /// Each parameter's gradient, if it has one. Having none at all is a mistake, such as a loss of other variables.
    pub(super) fn gradients<'a>(&self, gradients: &'a Gradients) -> Result<Vec<Option<&'a Tensor>>> {
        let found = Vec::from_iter(self.0.values().map(|parameter| gradients.get(parameter)));
        if found.iter().all(Option::is_none) {
            bail!(
                Gradient,
                "none of the {} parameters has a gradient, so the loss was not computed from them",
                found.len()
            );
        }
        Ok(found)
    }

    /// The same parameters as plain tensors, for inference. They share their storage with these.
    pub fn detach(&self) -> Parameters<Tensor> {
        Parameters(self.iter().map(|(name, parameter)| (name.into(), parameter.value().alias())).collect())
    }

    /// Those that `keep` accepts, as for an optimiser with settings of its own, or to leave the others frozen.
    pub fn filter(&self, mut keep: impl FnMut(&str, &Var) -> bool) -> Self {
        Self(
            self.iter()
                .filter(|(name, parameter)| keep(name, parameter))
                .map(|(name, own)| (name.into(), own.clone()))
                .collect(),
        )
    }
}

impl<T: TensorLike> Parameters<T> {
    /// The parameter of this name.
    ///
    /// # Errors
    /// [`Argument`](crate::ErrorKind::Argument) if there is none.
    pub fn get(&self, name: &str) -> Result<&T> {
        self.0
            .get(name)
            .ok_or_else(|| error!(Argument, "there is no parameter {}", quoted(name)).in_op("Parameters::get"))
    }

    /// Each name with its parameter, in the order of the names' bytes.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &T)> {
        self.0.iter().map(|(name, parameter)| (&name[..], parameter))
    }

    /// A hash of all the names and values. It waits for the device.
    ///
    /// It is the SHA-256 of one line for each parameter: its name, a space, its [digest](Tensor::digest) in hex, and `\n`.
    pub fn digest(&self) -> Result<Digest> {
        let mut hash = Sha256::new();
        for (name, parameter) in self.iter() {
            hash.update(format!("{name} {}\n", parameter.digest()?));
        }
        Ok(Digest::from_bytes(hash.finalize().into()))
    }
}
