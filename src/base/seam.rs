//! The `seam!` macro, which marks the points where tests can plant a fault or observe the path that was taken.

/// Calls a hook of `testing::seam` in a test build, and expands to nothing in any other build.
macro_rules! seam {
    ($hook:ident($($argument:tt)*)) => {
        #[cfg(test)]
        $crate::testing::seam::$hook($($argument)*);
    };
}
pub(crate) use seam;
