//! Reading the fields of one step.

use std::{cell::RefCell, fmt::Display};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::Failure;
use crate::{DType, MatmulOptions, Reduce};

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

    /// The field of the second operand, which is `y` unless the step calls it by PyTorch's `name`.
    pub(super) fn second(&self, name: &'static str) -> &'static str {
        if self.optional_value(name).is_some() { name } else { "y" }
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

    pub(super) fn reduce(&self) -> Result<Reduce, Failure> {
        Ok(self.get::<&str>("reduce")?.parse()?)
    }

    pub(super) fn include_self(&self) -> Result<bool, Failure> {
        Ok(self.optional("include_self")?.unwrap_or(true))
    }

    pub(super) fn matmul_options(&self) -> Result<MatmulOptions, Failure> {
        let options = MatmulOptions::new().fused(self.or_default("fused")?);
        Ok(self
            .optional::<&str>("out_dtype")?
            .map(str::parse)
            .transpose()?
            .into_iter()
            .fold(options, MatmulOptions::out_dtype))
    }

    /// As [`ints`](Self::ints), but empty if the field is absent.
    pub(super) fn optional_ints(&self, name: &'static str) -> Result<Vec<i64>, Failure> {
        self.optional_value(name).map_or(Ok(Vec::new()), |_| self.ints(name))
    }

    /// The one of `choices` that a field names, or the first if the field is absent.
    pub(super) fn choice<T: Copy>(&self, name: &'static str, choices: &[(&str, T)]) -> Result<T, Failure> {
        let wanted = self.optional(name)?.unwrap_or(choices[0].0);
        let names = || Vec::from_iter(choices.iter().map(|(name, _)| *name)).join(", ");
        let found = choices.iter().find(|(known, _)| *known == wanted);
        found.map(|&(_, choice)| choice).ok_or_else(|| invalid(name, format_args!("{wanted:?} is none of {}", names())))
    }

    /// For an op that gives a list, picks the result whose number is the field `part`.
    pub(super) fn numbered_part<T>(&self, parts: Vec<T>) -> Result<T, Failure> {
        let (at, count) = (self.get("part")?, parts.len());
        parts.into_iter().nth(at).ok_or_else(|| invalid("part", format_args!("there are only {count}")))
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
