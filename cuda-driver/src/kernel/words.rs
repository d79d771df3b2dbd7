//! The extra parameter of a kernel with checks, which tells them what the launch lends.

use cuda_sys::driver::CUdeviceptr;

use crate::base::Result;
use crate::checks::Word;
use crate::ordering::Mode;
use crate::runtime::{Access, Registration};

/// How to fill it in.
pub(super) struct Words {
    /// Those that are the same for every launch, with zeros for the rest.
    pub(super) fixed: Vec<u64>,
    /// The same, if they are so few. Most kernels' are, and an array is quicker to copy.
    pub(super) few: Option<[u64; 16]>,
    /// For each word, up to the last that is one.
    limits: Vec<Option<Limit>>,
    /// The places of the table's address and of its number of rows.
    table: [Option<usize>; 2],
}

#[derive(Clone)]
struct Limit {
    parameter: usize,
    bytes: u64,
    is_write: bool,
}

impl Words {
    /// `address_of` finds a variable of at least the given size.
    pub(super) fn new(
        words: &[Word],
        registration: &Registration,
        address_of: impl Fn(&str, u64) -> Result<CUdeviceptr>,
    ) -> Result<Self> {
        let (mut fixed, mut table) = (vec![0; words.len()], [None; 2]);
        let mut limits = Vec::new();
        for (place, word) in words.iter().enumerate() {
            match *word {
                Word::Limit { parameter, bytes, is_write } => {
                    limits.resize(place, None);
                    limits.push(Some(Limit { parameter, bytes, is_write }));
                }
                Word::Variable { ref symbol, bytes } => fixed[place] = address_of(symbol, bytes)?,
                Word::Reached => table[0] = Some(place),
                Word::ReachedCount => table[1] = Some(place),
                Word::Record => fixed[place] = registration.record,
                Word::Tag => fixed[place] = registration.tag,
            }
        }
        let few: [u64; 16] = std::array::from_fn(|place| fixed.get(place).copied().unwrap_or(0));
        Ok(Self { few: (fixed.len() <= few.len()).then_some(few), fixed, limits, table })
    }

    /// `views` starts with one for each parameter.
    #[inline(always)]
    pub(super) fn set_limits(&self, words: &mut [u64], views: &[Access<'_>]) {
        for (word, limit) in words.iter_mut().zip(&self.limits) {
            if let Some(Limit { parameter, bytes, is_write }) = *limit {
                let view = &views[parameter];
                let length =
                    if is_write && view.mode == Mode::Read { 0 } else { view.bytes as u64 };
                *word = (length + 1).saturating_sub(bytes);
            }
        }
    }

    pub(super) fn has_table(&self) -> bool {
        self.table[0].is_some()
    }

    pub(super) fn set_table(&self, words: &mut [u64], table: [u64; 2]) {
        for (place, value) in self.table.into_iter().zip(table) {
            place.into_iter().for_each(|place| words[place] = value);
        }
    }
}

/// The rows of `checks::Word::Reached`: an address, and the bytes that may be read and written.
pub(super) fn table_of(reached: &[Access<'_>]) -> Vec<[u64; 3]> {
    let views = reached.iter().filter(|view| view.bytes > 0);
    let mut views: Vec<_> = views
        .map(|it| (it.address, it.address + it.bytes as u64, it.mode == Mode::Write))
        .collect();
    views.sort_unstable();
    // Views that are read may overlap, and a list may be given twice. Any overlap of a read with a
    // write would break a borrow, and then only reading is allowed.
    views.dedup_by(|(start, end, is_write), (_, last_end, last_is_write)| {
        let overlaps = *start < *last_end;
        if overlaps {
            (*last_end, *last_is_write) = (*end.max(last_end), *is_write && *last_is_write);
        }
        overlaps
    });
    let row = |(start, end, is_write)| [start, end - start, if is_write { end - start } else { 0 }];
    views.into_iter().map(row).collect()
}
