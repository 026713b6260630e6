//! Code for test builds only: the seam through which tests plant faults, and the tests that span all layers.

mod any_arguments;
#[allow(dead_code, reason = "the API tests use the rest")]
#[path = "../../tests/common.rs"]
mod common;
mod counts;
mod futures;
mod layers;
pub(crate) mod machine_code;
pub(crate) mod plans;
pub(crate) mod seam;
mod workload;

pub(crate) use self::common::{Random, optional};
