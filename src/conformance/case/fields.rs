//! Reading the fields of one step.

use std::{cell::RefCell, fmt::Display};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Failure;
use crate::{DType, MatmulOptions};

/// A step's fields. It remembers which were asked for, so that a misspelt one is reported.
pub(super) struct Fields<'a> {
    fields: &'a Map<String, Value>,
    known: RefCell<Vec<&'static str>>,
}

impl<'a> Fields<'a> {
    pub(super) fn new(step: &'a Value) -> Result<Self, Failure> {
        let fields = step.as_object().ok_or_else(|| Failure::case("a step must be an object"))?;
        Ok(Self { fields, known: RefCell::default() })
    }

    /// `None` if the field is absent or null.
    pub(super) fn optional_value(&self, name: &'static str) -> Option<&'a Value> {
        if !self.known.borrow().contains(&name) {
            self.known.borrow_mut().push(name);
        }
        self.fields.get(name).filter(|value| !value.is_null())
    }

    pub(super) fn value(&self, name: &'static str) -> Result<&'a Value, Failure> {
        self.optional_value(name).ok_or_else(|| Failure::case(format!("the field `{name}` is missing")))
    }

    pub(super) fn optional<T: Deserialize<'a>>(&self, name: &'static str) -> Result<Option<T>, Failure> {
        self.optional_value(name).map(|value| T::deserialize(value).map_err(|why| invalid(name, why))).transpose()
    }

    pub(super) fn get<T: Deserialize<'a>>(&self, name: &'static str) -> Result<T, Failure> {
        T::deserialize(self.value(name)?).map_err(|why| invalid(name, why))
    }

    pub(super) fn or_default<T: Deserialize<'a> + Default>(&self, name: &'static str) -> Result<T, Failure> {
        Ok(self.optional(name)?.unwrap_or_default())
    }

    pub(super) fn int(&self, name: &'static str) -> Result<i64, Failure> {
        self.get(name)
    }

    /// One integer, or a list of them.
    pub(super) fn ints(&self, name: &'static str) -> Result<Vec<i64>, Failure> {
        if self.value(name)?.is_array() { self.get(name) } else { Ok(vec![self.int(name)?]) }
    }

    pub(super) fn dtype(&self) -> Result<DType, Failure> {
        Ok(self.get::<&str>("dtype")?.parse()?)
    }

    pub(super) fn matmul_options(&self) -> Result<MatmulOptions, Failure> {
        Ok(MatmulOptions::new().fused(self.or_default("fused")?))
    }

    /// For an op with several results, picks the one that the field `part` names.
    pub(super) fn part<T, const N: usize>(&self, parts: [(&str, T); N]) -> Result<T, Failure> {
        let (wanted, names) = (self.get::<&str>("part")?, parts.each_ref().map(|(name, _)| *name).join(", "));
        let found = parts.into_iter().find(|(name, _)| *name == wanted);
        found.map(|(_, part)| part).ok_or_else(|| invalid("part", format_args!("{wanted:?} is none of {names}")))
    }

    /// Fails if the step has a field that nothing asked for.
    pub(super) fn finish(&self) -> Result<(), Failure> {
        let known = self.known.borrow();
        match self.fields.keys().find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(Failure::case(format!("this step has no field {name:?}, only {}", known.join(", ")))),
            None => Ok(()),
        }
    }
}

fn invalid(name: &str, why: impl Display) -> Failure {
    Failure::case(format!("the field `{name}`: {why}"))
}
