//! Stand-ins for the headers that nvcc's users include and NVRTC lacks.
//!
//! There are two sets. A source is compiled with the basic one, and again with the full one only if
//! its errors show that it needs more. So a source that brings its own `uint` or `std::pair` meets
//! no clash, and a plain kernel parses nothing that it did not ask for.
//!
//! A name added to a basic header could clash with a user's own. Add it to the full set.

mod names;

use std::collections::HashSet;
use std::sync::LazyLock;

pub(crate) use names::host_library;
use names::{BASIC, FULL, NOTHING_FOR_KERNELS};

use crate::base::dependency::hash;
use crate::source::lexer;

/// Stand-ins include each other through this folder, so a user's header cannot come between them.
pub(crate) const FOLDER: &str = "cuda-safe-headers/";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum StandIns {
    /// Small, self-contained versions of the commonest headers.
    #[default]
    Basic,
    /// Adds what nvcc declares with no include, libcu++ under the name `std`, and empty versions of
    /// host headers.
    Full,
}

impl StandIns {
    /// The name and text of each header. Where both sets have a name, the full set's comes first.
    fn entries(self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let (full, empty) = match self {
            Self::Basic => (&[][..], ""),
            Self::Full => (FULL, NOTHING_FOR_KERNELS),
        };
        full.iter().chain(BASIC).copied().chain(empty.split_whitespace().map(|name| (name, "")))
    }

    pub(crate) fn names(self) -> impl Iterator<Item = &'static str> {
        self.entries().map(|(name, _)| name)
    }

    pub(crate) fn find(self, name: &str) -> Option<&'static str> {
        self.names().find(|&known| known == name)
    }

    pub(crate) fn text(self, name: &str) -> &'static str {
        self.entries().find(|(known, _)| *known == name).map_or("", |(_, text)| text)
    }

    /// Every header under its private name. A basic one that the full set replaces is in `basic/`.
    pub(crate) fn headers(self) -> impl Iterator<Item = (String, String)> {
        let mut seen = HashSet::new();
        self.entries().map(move |(name, text)| {
            let folder = if seen.insert(name) { "" } else { "basic/" };
            (format!("{FOLDER}{folder}{name}"), text.to_owned())
        })
    }

    /// The header to put before a program made of `sources`, as nvcc puts `cuda_runtime.h`.
    pub(crate) fn prelude<'a>(
        self,
        mut sources: impl Iterator<Item = &'a str>,
    ) -> Option<&'static str> {
        // The C++ part reads libcu++, which takes several times as long as a small kernel.
        let uses_std = |text: &str| text.contains("std::") || text.contains("namespace std");
        (self == Self::Full)
            .then(|| if sources.any(uses_std) { "implicit/cpp.h" } else { "implicit/c.h" })
    }
}

/// Whether `word` appears in the code of any stand-in.
pub(crate) fn mention(word: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
        let lines = StandIns::Full.entries().flat_map(|(_, text)| lexer::lines(text));
        lines.flatten().map(|token| token.text).collect()
    });
    WORDS.contains(word)
}

/// Part of every cache key, so that changing a stand-in changes the key.
pub(crate) fn checksum() -> u64 {
    static CHECKSUM: LazyLock<u64> = LazyLock::new(|| hash(&(BASIC, FULL, NOTHING_FOR_KERNELS)));
    *CHECKSUM
}

pub(crate) fn private_name(name: &str) -> String {
    format!("{FOLDER}{name}")
}
