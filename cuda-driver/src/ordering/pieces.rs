//! Sets of bytes in a graph pool's allocations, the *segments*.

use std::ops::Range;

/// Some bytes of a segment.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Piece {
    pub(super) segment: usize,
    pub(super) bytes: Range<usize>,
}

/// A set of bytes, as ordered pieces that do not touch.
#[derive(Default)]
pub(super) struct Pieces(Vec<Piece>);

impl Pieces {
    /// Adds `new`, joined with the pieces that it touches.
    pub(super) fn add(&mut self, mut new: Piece) {
        let (segment, Range { start, end }) = (new.segment, new.bytes.clone());
        let first = self.0.partition_point(|it| (it.segment, it.bytes.end) < (segment, start));
        let last = self.0.partition_point(|it| (it.segment, it.bytes.start) <= (segment, end));
        for old in self.0.drain(first..last) {
            new.bytes = new.bytes.start.min(old.bytes.start)..new.bytes.end.max(old.bytes.end);
        }
        self.0.insert(first, new);
    }

    /// Removes `len` bytes from the start of the smallest piece that has as many.
    pub(super) fn take(&mut self, len: usize) -> Option<Piece> {
        let fitting = self.0.iter().enumerate().filter(|(_, it)| it.bytes.len() >= len);
        let (position, _) = fitting.min_by_key(|(_, it)| it.bytes.len())?;
        let rest = &mut self.0[position];
        let taken =
            Piece { segment: rest.segment, bytes: rest.bytes.start..rest.bytes.start + len };
        rest.bytes.start += len;
        if rest.bytes.is_empty() {
            self.0.remove(position);
        }
        Some(taken)
    }

    pub(super) fn overlaps(&self, Piece { segment, bytes }: &Piece) -> bool {
        let next =
            self.0.partition_point(|it| (it.segment, it.bytes.end) <= (*segment, bytes.start));
        self.0.get(next).is_some_and(|it| it.segment == *segment && it.bytes.start < bytes.end)
    }
}
