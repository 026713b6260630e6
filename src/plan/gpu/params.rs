//! The parameters of the library's own kernels, described once.
//!
//! From this description come the fields that the planner fills in, and the declaration of `Params` and the named
//! constants that both WGSL and CUDA kernels start with. A field is an i64 in CUDA, and its low 32 bits in WGSL.

use super::Pattern;
use crate::{
    base::layout::MAX_RANK,
    ir::Target,
    plan::{Axis, Cursor, EXTRA},
};

/// The shape of a member of `Params`.
#[derive(Clone, Copy)]
enum Shape {
    One,
    Two,
    /// One field for each place of a cursor.
    Cursor,
    /// The outer and the inner loop nest. Each has its sizes, and then the strides of each loop.
    Loops,
}

impl Shape {
    const fn fields(self) -> usize {
        match self {
            Self::One => 1,
            Self::Two => 2,
            Self::Cursor => EXTRA + 1,
            Self::Loops => 2 * MAX_RANK * (1 + Self::Cursor.fields()),
        }
    }
}

/// A Rust type that can be a member of `Params`.
trait Member {
    const SHAPE: Shape;

    fn write(&self, fields: &mut Vec<i64>);
}

impl Member for usize {
    const SHAPE: Shape = Shape::One;

    fn write(&self, fields: &mut Vec<i64>) {
        fields.push(*self as i64);
    }
}

impl Member for [usize; 2] {
    const SHAPE: Shape = Shape::Two;

    fn write(&self, fields: &mut Vec<i64>) {
        self.iter().for_each(|item| item.write(fields));
    }
}

impl Member for Cursor {
    const SHAPE: Shape = Shape::Cursor;

    fn write(&self, fields: &mut Vec<i64>) {
        fields.extend(self.0.map(|place| place as i64));
    }
}

impl Member for [&[Axis]; 2] {
    const SHAPE: Shape = Shape::Loops;

    fn write(&self, fields: &mut Vec<i64>) {
        for axes in self {
            let padded = || axes.iter().chain(&[Axis::ONCE; MAX_RANK]).take(MAX_RANK);
            padded().for_each(|axis| axis.size.write(fields));
            padded().for_each(|axis| axis.strides.write(fields));
        }
    }
}

macro_rules! params {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)+) => {
        /// What a kernel is told about its work. The scalars follow these members, with two fields each.
        pub(super) struct Params<'a> {$(
            $(#[$doc])*
            pub $name: $type,
        )+}

        impl<'a> Params<'a> {
            const MEMBERS: &'static [(&'static str, Shape)] = &[$((stringify!($name), <$type>::SHAPE)),+];

            pub(super) fn fields(&self) -> Vec<i64> {
                let mut fields = Vec::new();
                $(self.$name.write(&mut fields);)+
                fields
            }
        }
    };
}

// WGSL aligns vectors, so an even number of fields comes before a pair, and a multiple of 4 before a cursor.
params! {
    /// The number of work items, which are dealt out to threads or to workgroups.
    items: usize,
    outputs: usize,
    /// The number of terms in one output, the number in one chunk, and the number of chunks.
    terms: usize,
    chunk: usize,
    chunks: usize,
    flags: usize,
    /// The numbers of outer and of inner loops.
    ranks: [usize; 2],
    start: Cursor,
    /// How far each operand moves from one chunk to the next, in addition to stepping over the terms.
    step: Cursor,
    /// The loops over outputs, and those over the terms of one output. The fastest comes first.
    loops: [&'a [Axis]; 2],
}

/// The index of a member's first field in `Params`. Any other name gives the index at which the scalars start.
pub(crate) fn offset(name: &str) -> usize {
    Params::MEMBERS.iter().take_while(|(member, _)| *member != name).map(|(_, shape)| shape.fields()).sum()
}

/// Splits a scalar into its two fields: the low and the high 32 bits.
pub(super) fn halves(bits: u64) -> [i64; 2] {
    [bits as u32, (bits >> 32) as u32].map(i64::from)
}

/// The declaration of `Params` in WGSL. A cursor is two vectors there, and the cursors and loops are the rows of one
/// table, so that one function loads any of them. Each such member gets a constant with its first row.
#[cfg(feature = "wgpu")]
pub(crate) fn wgsl() -> String {
    let (mut members, mut constants, mut rows) = (String::new(), String::new(), 0);
    for &(name, shape) in Params::MEMBERS {
        match shape {
            Shape::One => members += &format!("    {name}: u32,\n"),
            Shape::Two => members += &format!("    {name}: vec2<u32>,\n"),
            Shape::Cursor | Shape::Loops => {
                constants += &format!("const {}_ROW = {rows}u;\n", name.to_uppercase());
                rows += shape.fields() / Shape::Cursor.fields();
            }
        }
    }
    members += &format!("    table: array<array<vec4<u32>, 2>, {rows}>,\n");
    members += "    scalars: array<vec4<u32>, (SCALARS + 1u) / 2u>,\n";
    format!("struct Params {{\n{members}}}\n{constants}const ROWS_PER_LOOPS = {}u;\n", 1 + MAX_RANK)
}

/// The declaration of `Params` in CUDA, where it starts with the windows and the first workgroup.
#[cfg(all(feature = "cuda", not(target_family = "wasm")))]
pub(crate) fn cuda() -> String {
    let member = |&(name, shape): &(&str, Shape)| match shape {
        Shape::One => format!("    i64 {name};\n"),
        Shape::Two => format!("    i64 {name}[2];\n"),
        Shape::Cursor => format!("    Cursor {name};\n"),
        Shape::Loops => format!("    Loops {name}[2];\n"),
    };
    format!(
        "struct Cursor {{ i64 places[{}]; }};\n\
         struct Loops {{ i64 sizes[{MAX_RANK}]; Cursor strides[{MAX_RANK}]; }};\n\
         struct Params {{\n    void* windows[WINDOWS];\n    i64 first_group;\n{}    i64 scalars[SCALARS][2];\n}};\n",
        Shape::Cursor.fields(),
        Params::MEMBERS.iter().map(member).collect::<String>()
    )
}

/// Defines constants for Rust, and a list of them by name for the kernels.
macro_rules! constants {
    ($list:ident: $($(#[$doc:meta])* $name:ident = $value:expr;)+) => {
        $(
            $(#[$doc])*
            pub(super) const $name: usize = $value;
        )+
        const $list: &[(&str, usize)] = &[$((stringify!($name), $name)),+];
    };
}

constants! { OF_EVERY_KERNEL:
    /// The indices of the outer and the inner nest in `loops` and `ranks`.
    OUTER = 0;
    INNER = 1;
    /// The indices of the scalars that precede the programs' own: a reduction's neutral element, and the offset to add
    /// to a position.
    NEUTRAL = 0;
    FIRST_POSITION = 1;
    /// The flags above this bit hold the logarithm of a size, which each kernel that has one describes.
    SHIFT_AT = 8;
}

/// The flags that hold a `size`, which is a power of two.
pub(super) fn shift(size: usize) -> usize {
    (size.ilog2() as usize) << SHIFT_AT
}

/// The number of those scalars.
pub(super) const OWN_SCALARS: usize = 2;

constants! { OF_FOLDS:
    /// A flag: neighbouring threads take neighbouring outputs.
    ACROSS = 1;
    /// A flag: a prefix sum stops before its own term.
    EXCLUSIVE = 2;
    /// A flag: a prefix sum has carries, a histogram has starts, or the keys of a sort carry an order.
    CARRIED = 4;
    /// A flag: a scan gives only the total of each span.
    TOTALS = 8;
    /// A flag: a pass of a sort moves the keys too.
    MOVES_KEYS = 16;
}

constants! { OF_HISTOGRAMS:
    /// An argument: how far apart the counts of neighbouring digits lie.
    PER_BIN = 0;
}

constants! { OF_DENSE_PRODUCTS:
    /// Flags: the left or the right factor has its smaller stride along the summed dimension.
    LEFT_ALONG_TERMS = 1;
    RIGHT_ALONG_TERMS = 2;
}

constants! { OF_SPARSE_PRODUCTS:
    /// A flag: some row has several pieces.
    SPLIT = 1;
    /// A flag: all batches have the same dense operand.
    SHARED = 2;
    /// A flag: the entries have no values, and each counts as the neutral element of a product.
    UNWEIGHTED = 4;
    /// Arguments: the launch's first piece, and the one after its last.
    FIRST = 0;
    END = 1;
    /// Arguments: the pieces in one workgroup, or in a balanced kernel its guides, and the workgroups across one piece.
    PER_GROUP = 2;
    TILES = 3;
    /// Arguments: the piece and the term that the lists' windows start with.
    PIECE_BASE = 4;
    TERM_BASE = 5;
    /// Arguments: where the launch's first and last guides lie in their window.
    FIRST_GUIDE = 6;
    LAST_GUIDE = 7;
    /// An argument: the number of dense columns in the whole product.
    COLUMNS = 8;
    /// The slot of a piece whose sum is a result.
    FINAL = Target::FINAL as usize;
}

/// The number of arguments of a sparse product. Arguments are scalars that follow those of the programs.
pub(super) const SPARSE_ARGUMENTS: usize = COLUMNS + 1;

/// The constants by which a kernel of this pattern names the places, flags and scalars of its parameters.
pub(crate) fn names(pattern: Pattern) -> impl Iterator<Item = (&'static str, usize)> {
    let own: &[&[_]] = match pattern {
        Pattern::ReduceSerial(_) | Pattern::ReduceLanes(_) | Pattern::Scan | Pattern::ScanTiled => &[OF_FOLDS],
        Pattern::RadixCount | Pattern::RadixScatter { .. } => &[OF_FOLDS],
        Pattern::Histogram => &[OF_FOLDS, OF_HISTOGRAMS],
        Pattern::Matmul { .. } => &[OF_DENSE_PRODUCTS],
        Pattern::SparseSerial | Pattern::SparseColumns | Pattern::SparseStream | Pattern::SparseMerge => {
            &[OF_SPARSE_PRODUCTS]
        }
        _ => &[],
    };
    [("EXTRA", EXTRA)].into_iter().chain([OF_EVERY_KERNEL].iter().chain(own).copied().flatten().copied())
}
