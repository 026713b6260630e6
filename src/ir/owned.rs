//! An op without its borrows, for plans and recordings.
//!
//! [`Op::parts`] flattens an op into uniform lists of operands, buffers and functions. [`OwnedOp`] keeps all of that
//! except the numbers and the buffers, which it names by slot. [`OwnedOp::with`] rebuilds the op from those two.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use smallvec::{SmallVec, smallvec};

use super::{
    Accumulate, Buffer, CompressedRows, DigitHistogram, Elementwise, Entries, Fold, Function, Indexed, Least, Map,
    Matmul, Mirrored, Normalisation, Normalise, Numbers, Op, Pieces, Primitive, Program, RadixPass, Reduce, Sampled,
    Scan, Search, Source, SparseBySparse, SparseProduct, Sums, View,
    custom::{Body, Custom, Definition},
};
use crate::base::{
    dtype::DType,
    layout::{Layout, PerDim},
};

/// An op's variant, with the fields that are plain values.
#[derive(Clone, Hash)]
enum Kind {
    Map,
    Reduce {
        dims: PerDim<usize>,
        combine: Primitive,
        neutral: u64,
        chunk: usize,
    },
    Scan {
        dims: PerDim<usize>,
        span: usize,
        gives: Sums,
        combine: Primitive,
    },
    Rows {
        dims: PerDim<usize>,
    },
    Normalise {
        row_len: usize,
        by: Normalisation,
    },
    Least,
    Accumulate {
        combine: Primitive,
    },
    Matmul {
        is_fused: bool,
    },
    Indexed {
        dim: usize,
        scatters: bool,
    },
    Search {
        first: usize,
    },
    DigitHistogram {
        bins: usize,
        chunk: usize,
    },
    /// `rounds` has each round's number of terms and of partial sums.
    SparseProduct {
        dim: usize,
        has_entries: bool,
        combine: Primitive,
        rounds: SmallVec<[[usize; 2]; 4]>,
    },
    SparseBySparse {
        width: usize,
    },
    RadixPass,
    Sampled,
    Custom {
        size: [usize; 3],
    },
}

/// An op flattened into uniform lists, so that one piece of code can key, store and bind every kind.
pub(crate) struct Parts<'a> {
    kind: Kind,
    /// The shape of its elementwise values, if it has any.
    shape: &'a [usize],
    /// Its strided operands. The destination comes first.
    operands: SmallVec<[Source<'a>; 8]>,
    /// The buffers that it takes whole.
    lists: SmallVec<[&'a Buffer; 8]>,
    pub functions: SmallVec<[&'a Function; 2]>,
    custom: Option<&'a Custom<'a>>,
    /// Its distinct buffers. A buffer's index here is its slot.
    pub buffers: SmallVec<[&'a Buffer; 8]>,
}

impl Op<'_> {
    pub(crate) fn parts(&self) -> Parts<'_> {
        let mut parts = match self {
            Self::Map(op) => Parts::of_values(Kind::Map, op.dst, op.values),
            &Self::Reduce(Reduce { ref fold, combine, neutral, chunk }) => {
                Parts::of_fold(Kind::Reduce { dims: fold.dims.into(), combine, neutral, chunk }, fold)
            }
            &Self::Scan(Scan { ref fold, span, carries, gives, combine }) => {
                let kind = Kind::Scan { dims: fold.dims.into(), span, gives, combine };
                Parts { lists: smallvec![carries], ..Parts::of_fold(kind, fold) }
            }
            &Self::Normalise(Normalise { dst, terms, row_len, by, parameters }) => {
                Parts { lists: smallvec![parameters], ..Parts::of_values(Kind::Normalise { row_len, by }, dst, terms) }
            }
            &Self::Least(Least { dst, keys }) => Parts::of_values(Kind::Least, dst, keys),
            &Self::Accumulate(Accumulate { dst, counts, keys, terms, combine }) => {
                Parts { lists: smallvec![counts, keys], ..Parts::of_views(Kind::Accumulate { combine }, &[dst, terms]) }
            }
            &Self::Matmul(Matmul { dst, operands: [left, right], widen, finish, is_fused }) => Parts {
                functions: smallvec![widen, finish],
                ..Parts::of_views(Kind::Matmul { is_fused }, &[dst, left, right])
            },
            &Self::Indexed(Indexed { table, dim, index, other, scatters }) => {
                Parts::of_views(Kind::Indexed { dim, scatters }, &[table, index, other])
            }
            &Self::Search(Search { dst, rising, first }) => Parts::of_views(Kind::Search { first }, &[dst, rising]),
            &Self::DigitHistogram(DigitHistogram { dst, digits, bins, chunk, starts }) => Parts {
                lists: smallvec![starts],
                ..Parts::of_values(Kind::DigitHistogram { bins, chunk }, dst, digits)
            },
            &Self::SparseProduct(SparseProduct {
                dst,
                dense,
                dim,
                entries,
                rounds,
                partials,
                widen,
                finish,
                combine,
            }) => {
                let counts = rounds.iter().map(|round| [round.terms, round.slots]).collect();
                let kind = Kind::SparseProduct { dim, has_entries: entries.is_some(), combine, rounds: counts };
                let of_rounds = rounds.iter().zip(partials);
                let of_rounds = of_rounds
                    .flat_map(|(round, sums)| [&round.starts.buffer, &round.targets.buffer, &round.guides, sums]);
                let lists = of_rounds.chain(entries.into_iter().flat_map(|entries| [entries.columns, entries.values]));
                Parts {
                    lists: lists.collect(),
                    functions: smallvec![widen, finish],
                    ..Parts::of_views(kind, &[dst, dense])
                }
            }
            &Self::SparseBySparse(SparseBySparse { dst, factors, width, starts, coordinates }) => {
                let lists = factors.into_iter().flat_map(|own| [own.starts, own.entries.columns, own.entries.values]);
                Parts {
                    lists: lists.chain([starts]).chain(coordinates).collect(),
                    ..Parts::of_views(Kind::SparseBySparse { width }, &[dst])
                }
            }
            Self::Rows(fold) => Parts::of_fold(Kind::Rows { dims: fold.dims.into() }, fold),
            &Self::RadixPass(RadixPass { dst, keys, digit, ends, order, moved }) => Parts {
                lists: smallvec![ends, order, moved],
                functions: smallvec![digit],
                ..Parts::of_views(Kind::RadixPass, &[dst, keys])
            },
            &Self::Sampled(Sampled { dst, factors: [left, right], rows, term, finish }) => Parts {
                lists: rows[..].into(),
                functions: smallvec![term, finish],
                ..Parts::of_views(Kind::Sampled, &[dst, left, right])
            },
            Self::Custom(op) => Parts {
                lists: smallvec![op.faults],
                custom: Some(op),
                ..Parts::of_views(Kind::Custom { size: op.size }, op.tensors)
            },
        };
        let views = parts.operands.iter().filter_map(Source::view).map(|view| view.buffer());
        for buffer in views.chain(parts.lists.iter().copied()) {
            if !parts.buffers.iter().any(|known| known.is(buffer)) {
                parts.buffers.push(buffer);
            }
        }
        parts
    }

    /// Calls `visit` with the buffer of each destination.
    pub(crate) fn for_each_written(&self, mut visit: impl FnMut(&Buffer)) {
        let dst = match self {
            Self::Map(Map { dst, .. })
            | Self::Reduce(Reduce { fold: Fold { dst, .. }, .. })
            | Self::Scan(Scan { fold: Fold { dst, .. }, .. })
            | Self::Normalise(Normalise { dst, .. })
            | Self::Least(Least { dst, .. })
            | Self::Rows(Fold { dst, .. })
            | Self::Sampled(Sampled { dst, .. })
            | Self::Matmul(Matmul { dst, .. })
            | Self::Search(Search { dst, .. })
            | Self::DigitHistogram(DigitHistogram { dst, .. })
            | Self::SparseProduct(SparseProduct { dst, .. }) => *dst,
            Self::Indexed(op) => op.ends()[0],
            Self::SparseBySparse(op) => {
                op.coordinates.into_iter().filter(|_| op.fills()).for_each(&mut visit);
                op.dst
            }
            Self::Accumulate(op) => {
                visit(op.counts);
                op.dst
            }
            Self::RadixPass(op) => {
                Some(op.moved).filter(|moved| moved.bytes() > 0).into_iter().for_each(&mut visit);
                op.dst
            }
            Self::Custom(op) => {
                let outputs = op.definition.tensors().zip(op.tensors).filter(|(parameter, _)| parameter.is_output());
                return outputs.for_each(|(_, view)| visit(view.buffer()));
            }
        };
        visit(dst.buffer());
    }
}

impl<'a> Parts<'a> {
    fn of_views(kind: Kind, views: &[View<'a>]) -> Self {
        let (operands, functions) = (views.iter().copied().map(Source::View).collect(), SmallVec::new());
        Self { kind, shape: &[], operands, lists: SmallVec::new(), functions, custom: None, buffers: SmallVec::new() }
    }

    fn of_values(kind: Kind, dst: View<'a>, values: Elementwise<'a>) -> Self {
        let mut parts =
            Self { shape: values.shape, functions: smallvec![values.function], ..Self::of_views(kind, &[dst]) };
        parts.operands.extend_from_slice(values.sources);
        parts
    }

    fn of_fold(kind: Kind, fold: &Fold<'a>) -> Self {
        let mut parts = Self::of_values(kind, fold.dst, fold.terms);
        parts.functions.push(fold.finish);
        parts
    }

    fn slot(&self, buffer: &Buffer) -> Option<usize> {
        self.buffers.iter().position(|known| known.is(buffer))
    }

    /// The scalars of its functions, one function after the other, or those of a user's kernel.
    pub(crate) fn numbers(&self) -> Numbers {
        let mut numbers = self.custom.map(|op| op.scalars.clone()).unwrap_or_default();
        self.functions.iter().for_each(|function| numbers.extend(&function.scalars));
        numbers
    }

    /// The op's key in the plan cache. Two ops with one key differ only in their buffers' contents and their numbers.
    ///
    /// The layouts' offsets and strides settle the alignment, since every buffer is aligned. The slots tell which
    /// operands share a buffer, and the lengths of the lists give a sparse pattern's shape of work. A program is known
    /// by its address, which no other can take while an [`OwnedOp`] holds it. A user's kernel has no key, because a
    /// cache must not keep its closure alive.
    pub(crate) fn key(&self) -> Option<Key> {
        if self.custom.is_some() {
            return None;
        }
        let mut key = Key(SmallVec::new());
        (&self.kind, self.shape, self.operands.len()).hash(&mut key);
        for operand in &self.operands {
            let view = operand.view().map(|view| (self.slot(view.buffer()), view.dtype(), view.buffer().bytes() == 0));
            (view, operand.layout()).hash(&mut key);
        }
        self.lists.iter().for_each(|list| (self.slot(list), list.bytes()).hash(&mut key));
        self.functions.iter().for_each(|function| Arc::as_ptr(&function.program).hash(&mut key));
        Some(key)
    }

    pub(crate) fn to_owned(&self) -> OwnedOp {
        let slot = |buffer| self.slot(buffer).expect("every buffer of the op has a slot");
        let operand = |source: &Source<'a>| Operand {
            layout: source.layout().clone(),
            elements: source.view().map(|view| (slot(view.buffer()), view.dtype())),
        };
        OwnedOp {
            kind: self.kind.clone(),
            shape: self.shape.into(),
            operands: self.operands.iter().map(operand).collect(),
            lists: self.lists.iter().copied().map(slot).collect(),
            programs: self.functions.iter().map(|function| Arc::clone(&function.program)).collect(),
            custom: self.custom.map(|op| (Arc::clone(op.definition), Arc::clone(op.host))),
        }
    }
}

/// A hasher that keeps every word written to it, so that keys never collide.
pub(crate) struct Key(pub SmallVec<[u64; 128]>);

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        self.0.extend(words.iter().copied().map(u64::from_le_bytes));
        self.0.extend(rest.iter().copied().map(u64::from));
    }

    fn finish(&self) -> u64 {
        unreachable!("the words are the result")
    }
}

/// A strided operand of an [`OwnedOp`].
#[derive(Clone, PartialEq)]
pub(crate) struct Operand {
    pub layout: Layout,
    /// The operand's slot and dtype, or `None` for a [`Source::Position`].
    pub elements: Option<(usize, DType)>,
}

/// An op that names its buffers by slot, and has no numbers.
pub(crate) struct OwnedOp {
    kind: Kind,
    shape: PerDim<usize>,
    operands: Vec<Operand>,
    lists: Vec<usize>,
    programs: SmallVec<[Arc<Program>; 2]>,
    custom: Option<(Arc<Definition>, Body)>,
}

impl Operand {
    pub(crate) fn slot(&self) -> Option<usize> {
        self.elements.map(|(slot, _)| slot)
    }

    pub(crate) fn dtype(&self) -> DType {
        self.elements.map_or(DType::I64, |(_, dtype)| dtype)
    }
}

impl OwnedOp {
    /// The operands, with the destination first, and the program, if this is an elementwise op.
    pub(crate) fn as_map(&self) -> Option<(&[Operand], &Arc<Program>)> {
        matches!(self.kind, Kind::Map).then(|| (&self.operands[..], &self.programs[0]))
    }

    /// Rebuilds the op and passes it to `run`. `buffers` is indexed by slot, and each must have the size of the
    /// original.
    pub(crate) fn with<T>(&self, buffers: &[&Buffer], mut numbers: &[u64], run: impl FnOnce(&Op<'_>) -> T) -> T {
        let (mut operands, mut functions) = (SmallVec::<[_; 8]>::new(), SmallVec::<[_; 2]>::new());
        for Operand { layout, elements } in &self.operands {
            operands.push(match *elements {
                Some((slot, dtype)) => Source::View(View::new(buffers[slot], layout, dtype)),
                None => Source::Position(layout),
            });
        }
        for program in &self.programs {
            let scalars = numbers.split_off(..program.scalars).expect("each scalar has a number").into();
            functions.push(Function { program: Arc::clone(program), scalars });
        }
        let view = |at: usize| operands[at].view().expect("only a source can be a position");
        let list = |at: usize| buffers[self.lists[at]];
        let values = || Elementwise { function: &functions[0], sources: &operands[1..], shape: &self.shape };
        let fold = |dims| Fold { dst: view(0), terms: values(), dims, finish: &functions[1] };
        match self.kind {
            Kind::Map => run(&Op::Map(Map { dst: view(0), values: values() })),
            Kind::Reduce { ref dims, combine, neutral, chunk } => {
                run(&Op::Reduce(Reduce { fold: fold(dims), combine, neutral, chunk }))
            }
            Kind::Scan { ref dims, span, gives, combine } => {
                run(&Op::Scan(Scan { fold: fold(dims), span, carries: list(0), gives, combine }))
            }
            Kind::Rows { ref dims } => run(&Op::Rows(fold(dims))),
            Kind::SparseBySparse { width } => {
                let entries = |at| Entries { columns: list(at + 1), values: list(at + 2) };
                let factors = [0, 3].map(|at| CompressedRows { starts: list(at), entries: entries(at) });
                run(&Op::SparseBySparse(SparseBySparse {
                    dst: view(0),
                    factors,
                    width,
                    starts: list(6),
                    coordinates: [7, 8].map(list),
                }))
            }
            Kind::RadixPass => {
                let ([ends, order, moved], digit) = ([0, 1, 2].map(list), &functions[0]);
                run(&Op::RadixPass(RadixPass { dst: view(0), keys: view(1), digit, ends, order, moved }))
            }
            Kind::Sampled => {
                let (factors, rows, term, finish) = ([1, 2].map(view), [0, 1].map(list), &functions[0], &functions[1]);
                run(&Op::Sampled(Sampled { dst: view(0), factors, rows, term, finish }))
            }
            Kind::Normalise { row_len, by } => {
                run(&Op::Normalise(Normalise { dst: view(0), terms: values(), row_len, by, parameters: list(0) }))
            }
            Kind::Least => run(&Op::Least(Least { dst: view(0), keys: values() })),
            Kind::Accumulate { combine } => run(&Op::Accumulate(Accumulate {
                dst: view(0),
                counts: list(0),
                keys: list(1),
                terms: view(1),
                combine,
            })),
            Kind::Matmul { is_fused } => {
                let (operands, widen, finish) = ([view(1), view(2)], &functions[0], &functions[1]);
                run(&Op::Matmul(Matmul { dst: view(0), operands, widen, finish, is_fused }))
            }
            Kind::Indexed { dim, scatters } => {
                run(&Op::Indexed(Indexed { table: view(0), dim, index: view(1), other: view(2), scatters }))
            }
            Kind::Search { first } => run(&Op::Search(Search { dst: view(0), rising: view(1), first })),
            Kind::DigitHistogram { bins, chunk } => run(&Op::DigitHistogram(DigitHistogram {
                dst: view(0),
                digits: values(),
                bins,
                chunk,
                starts: list(0),
            })),
            Kind::SparseProduct { dim, has_entries, combine, ref rounds } => {
                let (mut pieces, mut partials) = (SmallVec::<[_; 2]>::new(), SmallVec::<[_; 2]>::new());
                for (at, &[terms, slots]) in (0..).step_by(4).zip(rounds) {
                    let (starts, targets) = (Mirrored::new(list(at).clone()), Mirrored::new(list(at + 1).clone()));
                    pieces.push(Pieces { starts, targets, guides: list(at + 2).clone(), terms, slots });
                    partials.push(list(at + 3).clone());
                }
                let at = 4 * rounds.len();
                let entries = has_entries.then(|| Entries { columns: list(at), values: list(at + 1) });
                let (dst, dense, widen, finish) = (view(0), view(1), &functions[0], &functions[1]);
                let (rounds, partials) = (&pieces[..], &partials[..]);
                run(&Op::SparseProduct(SparseProduct {
                    dst,
                    dense,
                    dim,
                    entries,
                    rounds,
                    partials,
                    widen,
                    finish,
                    combine,
                }))
            }
            Kind::Custom { size } => {
                let (definition, host) = self.custom.as_ref().expect("a custom op has its kernel");
                let (tensors, scalars) = (&Vec::from_iter((0..operands.len()).map(view))[..], &numbers.into());
                run(&Op::Custom(Custom { definition, size, tensors, scalars, faults: list(0), host }))
            }
        }
    }
}
