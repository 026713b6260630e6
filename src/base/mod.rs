//! What every other layer builds on: element types, layouts, errors and the arithmetic. Nothing here knows a device.

pub(crate) mod args;
pub(crate) mod cache;
pub(crate) mod dtype;
pub(crate) mod error;
pub(crate) mod few;
pub(crate) mod file;
pub(crate) mod float_mode;
pub(crate) mod future;
pub(crate) mod host;
pub(crate) mod layout;
pub(crate) mod literal;
pub(crate) mod numerics;
pub(crate) mod portion;
pub(crate) mod process;
pub(crate) mod seam;
pub(crate) mod sync;
pub(crate) mod units;
