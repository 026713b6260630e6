//! The parsing and checking of flags that several commands share.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use lockstride::{Backend, Device};

use crate::command::Fatal;

/// A backend, or one of its devices. `best` names the one that `Device::best` opens.
#[derive(Clone, Copy)]
pub struct Choice(pub Backend, pub Option<usize>);

impl FromStr for Choice {
    type Err = Box<dyn std::error::Error + Send + Sync>;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text.split_once(':') {
            Some((backend, index)) => Self(backend.parse()?, Some(index.parse()?)),
            None if text == "best" => Device::best().map(|best| Self(best.info().backend, Some(best.info().index)))?,
            None => Self(text.parse()?, None),
        })
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        self.1.iter().try_for_each(|index| write!(f, ":{index}"))
    }
}

impl Choice {
    /// Opens the device. A backend alone stands for its first device.
    pub fn open(self) -> lockstride::Result<Device> {
        Device::with_index(self.0, self.1.unwrap_or(0))
    }

    pub fn takes(self, id: &str) -> bool {
        self.1.map_or(id.starts_with(&self.0.to_string()), |index| id == format!("{}:{index}", self.0))
    }
}

/// Checks before the run that each output can be written, and would not overwrite an input or another output.
pub fn check_outputs<'a>(
    inputs: impl IntoIterator<Item = &'a PathBuf>,
    outputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<(), Fatal> {
    let place = |path: &PathBuf| path.canonicalize().or_else(|_| std::path::absolute(path)).unwrap_or_default();
    let mut taken: Vec<_> = inputs.into_iter().map(place).collect();
    for path in outputs {
        if path.is_dir() || !place(path).parent().is_some_and(Path::is_dir) {
            return Err(format!("{}: this is no place for a file", path.display()).into());
        }
        if taken.contains(&place(path)) {
            return Err(format!("{}: this is named twice, and would be overwritten", path.display()).into());
        }
        taken.push(place(path));
    }
    Ok(())
}

/// Whether a name passes `--filter`.
pub fn passes(filter: &[String], name: &str) -> bool {
    filter.is_empty() || filter.iter().any(|text| name.contains(text))
}
