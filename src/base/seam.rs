//! The one way in which tests reach into the library.

/// Calls a hook of `testing::seam` in a test build, and is nothing in any other build.
macro_rules! seam {
    ($hook:ident($($argument:tt)*)) => {
        #[cfg(test)]
        $crate::testing::seam::$hook($($argument)*);
    };
}
pub(crate) use seam;
