//! The integer argument types of the public API, which let callers mix `usize` sizes with negative literals.

use smallvec::SmallVec;

/// Integer arguments, widened so that checking them cannot overflow.
pub(crate) type Wide = SmallVec<[i128; 8]>;

/// The dimensions in `dims`, where `()` stands for all `rank` of them.
pub(crate) fn dims_or_all<D: Ints>(dims: D, rank: usize) -> Wide {
    if D::IS_UNIT { (0..rank as i128).collect() } else { dims.list() }
}

/// A count that is not negative, or the largest `usize` if it is more.
pub(crate) fn usize_or_max(count: i128) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}

/// An integer argument of any type, held so that it can be passed on more than once.
#[derive(Clone, Copy)]
pub(crate) struct Held(pub i128);

pub(crate) fn held(ints: Wide) -> Vec<Held> {
    ints.into_iter().map(Held).collect()
}

/// A size, dimension or index of any common integer type.
#[allow(private_bounds, reason = "it is sealed")]
pub trait Int: sealed::Int {}

/// A shape or a list of dimensions: an integer, array, slice, `Vec` or tuple.
///
/// A tuple may mix types, as in `(batches, -1)`. As a shape, `()` is the shape of a scalar. As the dimensions to
/// reduce, squeeze or flip, it means all dimensions.
#[allow(private_bounds, reason = "it is sealed")]
pub trait Ints: sealed::Ints {}

/// One end of a [`slice`](crate::Tensor::slice): an integer, or `None` for an open end.
#[allow(private_bounds, reason = "it is sealed")]
pub trait SliceBound: sealed::SliceBound {}

impl<T: sealed::Int> Int for T {}
impl<T: sealed::Ints> Ints for T {}
impl<T: sealed::SliceBound> SliceBound for T {}

mod sealed {
    use super::Wide;

    pub(crate) trait Int: Copy {
        fn wide(self) -> i128;
    }

    pub(crate) trait Ints {
        /// Whether this is `()`, and not a list that happens to be empty.
        const IS_UNIT: bool = false;

        fn list(self) -> Wide;
    }

    pub(crate) trait SliceBound {
        fn bound(self) -> Option<i128>;
    }

    macro_rules! ints {
        ($($int:ty)+) => {$(
            impl Int for $int {
                fn wide(self) -> i128 {
                    self as i128
                }
            }
        )+};
    }
    ints!(i32 i64 isize u32 u64 usize);

    impl Int for super::Held {
        fn wide(self) -> i128 {
            self.0
        }
    }

    impl<T: Int> Ints for T {
        fn list(self) -> Wide {
            [self].list()
        }
    }

    macro_rules! lists {
        ($([$($generics:tt)*] $list:ty;)+) => {$(
            impl<T: Int, $($generics)*> Ints for $list {
                fn list(self) -> Wide {
                    self.iter().map(|int| int.wide()).collect()
                }
            }
        )+};
    }
    lists! {
        [] &[T];
        [] Vec<T>;
        [] &Vec<T>;
        [const N: usize] [T; N];
        [const N: usize] &[T; N];
    }

    macro_rules! tuples {
        ($(($($name:ident $field:tt)*))+) => {$(
            impl<$($name: Int),*> Ints for ($($name,)*) {
                const IS_UNIT: bool = <[u8]>::is_empty(&[$($field),*]);

                fn list(self) -> Wide {
                    Wide::from_slice(&[$(self.$field.wide()),*])
                }
            }
        )+};
    }
    tuples! {
        ()
        (A 0)
        (A 0 B 1)
        (A 0 B 1 C 2)
        (A 0 B 1 C 2 D 3)
        (A 0 B 1 C 2 D 3 E 4)
        (A 0 B 1 C 2 D 3 E 4 F 5)
        (A 0 B 1 C 2 D 3 E 4 F 5 G 6)
        (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7)
    }

    impl<T: Int> SliceBound for T {
        fn bound(self) -> Option<i128> {
            Some(self.wide())
        }
    }

    // One `Option` type only, so that a bare `None` needs no annotation.
    impl SliceBound for Option<isize> {
        fn bound(self) -> Option<i128> {
            self.map(Int::wide)
        }
    }
}
