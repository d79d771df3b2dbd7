//! Lists the headers that an `#include MACRO` or an `#include MACRO(name)` may mean.
//!
//! Nothing is preprocessed. Every definition of the macro must be a header name as it stands, and
//! each counts, just as each branch of an `#if` does. NVRTC picks among them.

use std::collections::{BTreeSet, HashMap};

use crate::source::directives::{self, ComputedInclude, HeaderName, HeaderPattern};

/// Every definition of each macro. `None` stands for those that are not a header name.
#[derive(Default)]
pub(super) struct Macros(HashMap<String, BTreeSet<Option<HeaderPattern>>>);

impl Macros {
    pub(super) fn read(&mut self, source: &str) {
        for (name, pattern) in directives::definitions(source) {
            self.0.entry(name.into()).or_default().insert(pattern);
        }
    }

    /// `None` if it would take a preprocessor to tell.
    pub(super) fn headers(&self, include: &ComputedInclude) -> Option<Vec<HeaderName>> {
        let header = |pattern: &Option<HeaderPattern>| {
            let HeaderPattern { parameter, header } = pattern.as_ref()?;
            let path = match (parameter, &include.argument) {
                (None, None) if header.quoted => return Some(header.clone()),
                (None, None) => header.path.clone(),
                (Some(parameter), Some(argument)) if !header.quoted => pieces(&header.path)
                    .map(|piece| if piece == parameter { argument } else { piece })
                    .collect(),
                _ => return None,
            };
            // Between `<` and `>`, a word that is a macro would be expanded too.
            let is_macro = |piece| self.0.contains_key(piece) || may_be_toolkit_macro(piece);
            let is_final = !pieces(&path).any(is_macro);
            is_final.then_some(HeaderName { path, quoted: false })
        };
        self.0.get(&include.name)?.iter().map(header).collect()
    }
}

/// The compiler's and the toolkit's own macros are not read, so they are told by their spelling.
fn may_be_toolkit_macro(word: &str) -> bool {
    word.starts_with('_') || (word.contains('_') && !word.contains(char::is_lowercase))
}

/// The words of `path`, and what lies between them.
fn pieces(path: &str) -> impl Iterator<Item = &str> {
    let is_word = |character: char| character == '_' || character.is_alphanumeric();
    let mut rest = path;
    std::iter::from_fn(move || {
        let in_word = is_word(rest.chars().next()?);
        let piece;
        (piece, rest) = rest.split_at(rest.find(|c| is_word(c) != in_word).unwrap_or(rest.len()));
        Some(piece)
    })
}
