//! The error type that every layer returns, and the `error!` and `bail!` macros that build it.

use std::{fmt, io};

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refused or failed call. It prints the operation and the values at fault.
///
/// Match on [`kind`](Self::kind): the wording of messages may change.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{op}: {message}")]
pub struct Error {
    kind: ErrorKind,
    op: &'static str,
    message: String,
    io_kind: Option<io::ErrorKind>,
}

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A shape is malformed, or shapes do not fit together.
    Shape,
    /// A dimension does not exist or is named twice.
    Dim,
    /// An index or a range lies outside a dimension or the storage.
    Index,
    /// Another argument has a value that makes no sense, such as a step of 0.
    Argument,
    /// Strides cannot express the shape, so it would take a copy.
    View,
    /// The destination of a write has two indices that share an element.
    Overlap,
    /// The call would copy, inside [`copies::forbid`](crate::copies::forbid).
    Copy,
    /// Memory that is about to be overwritten is still in use: a tensor from a [`Workspace`](crate::Workspace), or a
    /// view of a [`Recording`](crate::Recording)'s output. Also, the CPU body of a kernel called the library, or an operand
    /// was written to while its op was being awaited.
    InUse,
    /// Dtypes differ, or a value does not fit its dtype.
    DType,
    /// Operands are on different devices.
    Device,
    /// A backend or device is not present.
    Unavailable,
    /// The input is valid, but the library cannot handle it.
    Unsupported,
    /// A size exceeds a limit of the library or the device.
    Limit,
    /// The host or the device has no memory left.
    OutOfMemory,
    /// A driver or a kernel compiler failed.
    Driver,
    /// A [`Kernel`](crate::kernel::Kernel) has no body for the device's backend.
    MissingBody,
    /// A custom kernel's body does not compile.
    Compile,
    /// Your own code failed: a custom kernel's CPU body, or a closure that returned [`Error::custom`].
    Body,
    /// A file could not be read or written.
    Io,
    /// A file's content is malformed.
    Format,
    /// The call cannot be part of a [capture](crate::Device::capture), because a replay could not repeat it.
    Capture,
    /// A gradient cannot be computed: a tensor that it needs was overwritten, or its tape was already used.
    /// Also, [`gradcheck`](crate::autograd::gradcheck) found a gradient to be wrong.
    Gradient,
    /// The destination of a write is [memory that may only be read](crate::Tensor::is_read_only).
    ReadOnly,
    /// The call was stopped, inside [`interruptible`](crate::interruptible).
    Interrupted,
    /// The call would wait for WebGPU, and a browser cannot block. Its form that ends in `_async` can be awaited.
    WouldBlock,
    /// Another member of a [`Group`](crate::distributed::Group) has failed, has left or disagrees about the call, or the transport
    /// between them has failed.
    Distributed,
}

/// The most bytes that a message keeps, whatever input it quotes. It leaves room for a compiler's log.
pub(crate) const LONGEST_MESSAGE: usize = 8 << 10;

/// The start of `text`, up to `most` bytes. The rest is never formatted.
pub(crate) fn shortened(text: impl fmt::Display, most: usize) -> String {
    struct Start(String, usize);

    impl fmt::Write for Start {
        fn write_str(&mut self, more: &str) -> fmt::Result {
            let fitting = more.floor_char_boundary(self.1 - self.0.len());
            self.0 += &more[..fitting];
            if fitting < more.len() { Err(fmt::Error) } else { Ok(()) }
        }
    }

    let mut start = Start(String::new(), most - '…'.len_utf8());
    if fmt::write(&mut start, format_args!("{text}")).is_err() { start.0 + "…" } else { start.0 }
}

impl Error {
    /// It is cold, so that the compiler spends little on the many paths that end in an error.
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        Self { kind, op: "lockstride", message: shortened(message, LONGEST_MESSAGE), io_kind: None }
    }

    pub(crate) fn io(why: impl Into<io::Error>) -> Self {
        let why = why.into();
        Self { io_kind: Some(why.kind()), ..Self::new(ErrorKind::Io, format_args!("{why}")) }
    }

    /// An error of the kind [`Body`](ErrorKind::Body), for a closure of yours that must return this type, such as a
    /// [custom gradient](crate::autograd::custom).
    pub fn custom(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Body, format_args!("{message}"))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The public operation that was called, such as `"view"`.
    pub fn op(&self) -> &'static str {
        self.op
    }

    /// For an [`Io`](ErrorKind::Io) error, what the system reported.
    ///
    /// ```
    /// let error = lockstride::io::load("absent.npy", &lockstride::Device::best()?).unwrap_err();
    /// assert_eq!(error.io_kind(), Some(std::io::ErrorKind::NotFound));
    /// # Ok::<(), lockstride::Error>(())
    /// ```
    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        self.io_kind
    }

    /// The message without the operation.
    pub(crate) fn message(&self) -> &str {
        &self.message
    }

    pub(crate) fn in_op(self, op: &'static str) -> Self {
        Self { op, ..self }
    }

    /// Appends a sentence to the message.
    pub(crate) fn and(mut self, advice: &str) -> Self {
        self.message = format!("{}. {advice}", self.message);
        self
    }

    /// Puts `place`, such as a file or a line, before the message.
    pub(crate) fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = shortened(format_args!("{place}: {}", self.message), LONGEST_MESSAGE);
        self
    }
}

/// Prints the short word that `lockstride run` reports.
impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Shape => "shape",
            Self::Dim => "dim",
            Self::Index => "index",
            Self::Argument => "argument",
            Self::View => "view",
            Self::Overlap => "overlap",
            Self::Copy => "copy",
            Self::InUse => "in_use",
            Self::DType => "dtype",
            Self::Device => "device",
            Self::Unavailable => "unavailable",
            Self::Unsupported => "unsupported",
            Self::Limit => "limit",
            Self::OutOfMemory => "out_of_memory",
            Self::Driver => "driver",
            Self::MissingBody => "missing_body",
            Self::Compile => "compile",
            Self::Body => "body",
            Self::Io => "io",
            Self::Format => "format",
            Self::Capture => "capture",
            Self::Gradient => "gradient",
            Self::ReadOnly => "read_only",
            Self::Interrupted => "interrupted",
            Self::WouldBlock => "would_block",
            Self::Distributed => "distributed",
        })
    }
}

macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::base::error::Error::new($crate::base::error::ErrorKind::$kind, format_args!($($message)+))
    };
}

macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::base::error::error!($($error)+))
    };
}

pub(crate) use {bail, error};
