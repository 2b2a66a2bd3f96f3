//! Buffers: the arrays that are in memory between steps.

use ferro_ir::Literal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Buffer(u32);

impl Buffer {
    /// The index in a side table of [`Buffers::all`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The storage class of a buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BufferKind {
    /// In the [`Arena`](crate::Arena) of one run.
    Temporary,
    Param(usize),
    Result(usize),
    Constant(Literal),
    /// Computed from constants by an initializer of the schedule, and shared by all runs.
    Derived,
    /// A range of another buffer; see [`SliceView`](crate::SliceView).
    View,
}

#[derive(Debug, Default)]
pub struct Buffers {
    entries: Vec<(usize, BufferKind)>,
    /// A union-find forest, in which the buffers of one tree are the same memory.
    parents: Vec<Buffer>,
}

impl Buffers {
    pub fn add(&mut self, bytes: usize, kind: BufferKind) -> Buffer {
        let buffer = self.peek_next();
        self.entries.push((bytes, kind));
        self.parents.push(buffer);
        buffer
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = Buffer> + use<> {
        (0..self.entries.len() as u32).map(Buffer)
    }

    pub fn bytes(&self, buffer: Buffer) -> usize {
        self.entries[buffer.index()].0
    }

    pub fn kind(&self, buffer: Buffer) -> &BufferKind {
        &self.entries[buffer.index()].1
    }

    /// The buffer that [`Self::add`] returns next. Later buffers compare greater.
    pub(crate) fn peek_next(&self) -> Buffer {
        Buffer(self.entries.len() as u32)
    }

    /// The representative of all buffers that share memory with `buffer`.
    pub(crate) fn find(&mut self, mut buffer: Buffer) -> Buffer {
        while self.parents[buffer.index()] != buffer {
            self.parents[buffer.index()] = self.parents[self.parents[buffer.index()].index()];
            buffer = self.parents[buffer.index()];
        }
        buffer
    }

    /// Gives the temporary `buffer` the memory of `representative`.
    pub(crate) fn unite(&mut self, buffer: Buffer, representative: Buffer) {
        let buffer = self.find(buffer);
        self.parents[buffer.index()] = self.find(representative);
    }
}

/// A step's reference to a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Arg {
    pub buffer: Buffer,
    /// In bytes.
    pub offset: usize,
    pub written: bool,
}

impl Arg {
    pub fn read(buffer: Buffer) -> Self {
        Self { buffer, offset: 0, written: false }
    }

    pub fn write(buffer: Buffer) -> Self {
        Self { buffer, offset: 0, written: true }
    }
}
