//! The scalar arguments that an op gets at run time. They are not part of its plan, so new values need no planning or
//! compilation.

use std::{ops::Deref, sync::Arc};

use smallvec::SmallVec;

use crate::base::{
    error::Result,
    literal::{Conversion, Literal},
    sync::Mutex,
};

/// A number that can change between the replays of a recording: a user's `Scalar`, or the state of a generator.
#[derive(Clone, Debug)]
pub(crate) struct Variable(Arc<Mutex<Literal>>);

impl Variable {
    pub(crate) fn new(value: Literal) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    pub(crate) fn get(&self) -> Literal {
        *self.0.lock()
    }

    pub(crate) fn set(&self, value: Literal) {
        *self.0.lock() = value;
    }
}

/// A list of scalar arguments as bit patterns. It remembers which were read from a [`Variable`], so that a replay can
/// read those again.
#[derive(Clone, Debug, Default)]
pub(crate) struct Numbers {
    bits: SmallVec<[u64; 4]>,
    /// Each variable, with its index in `bits` and how it is converted.
    variables: Vec<(usize, Variable, Conversion)>,
}

impl Numbers {
    pub(crate) fn push(&mut self, bits: u64) {
        self.bits.push(bits);
    }

    /// Appends a variable's current value. It fails if the conversion does.
    pub(crate) fn push_variable(&mut self, variable: &Variable, conversion: Conversion) -> Result<()> {
        let bits = conversion.apply(variable.get())?;
        self.variables.push((self.bits.len(), variable.clone(), conversion));
        self.bits.push(bits);
        Ok(())
    }

    pub(crate) fn extend(&mut self, other: &Self) {
        let first = self.bits.len();
        self.variables.extend(
            other.variables.iter().map(|(at, variable, conversion)| (first + at, variable.clone(), *conversion)),
        );
        self.bits.extend_from_slice(other);
    }

    /// The numbers at these indices, in that order.
    pub(crate) fn select(&self, places: &[usize]) -> Self {
        let variable = |(new, old): (usize, &usize)| {
            let found = self.variables.binary_search_by_key(old, |&(at, ..)| at).ok()?;
            Some((new, self.variables[found].1.clone(), self.variables[found].2))
        };
        Self {
            bits: places.iter().map(|&at| self.bits[at]).collect(),
            variables: places.iter().enumerate().filter_map(variable).collect(),
        }
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.variables.iter().map(|(_, variable, _)| variable)
    }

    pub(crate) fn has_variables(&self) -> bool {
        !self.variables.is_empty()
    }

    /// Reads the variables again, and returns whether any bits changed. If a value does not fit its dtype, the call
    /// fails and changes nothing.
    pub(crate) fn refresh(&mut self) -> Result<bool> {
        let mut bits = self.bits.clone();
        for (at, variable, conversion) in &self.variables {
            bits[*at] = conversion.apply(variable.get())?;
        }
        Ok(std::mem::replace(&mut self.bits, bits) != self.bits)
    }
}

impl From<&[u64]> for Numbers {
    fn from(bits: &[u64]) -> Self {
        Self { bits: SmallVec::from_slice(bits), variables: Vec::new() }
    }
}

impl Deref for Numbers {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        &self.bits
    }
}
