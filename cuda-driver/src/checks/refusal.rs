//! How the pass says no.

use std::fmt::Display;

use super::tree::Place;
use crate::base::{Error, ErrorKind, Result};

/// `what` is a noun, such as "the instruction `tex`".
#[cold]
pub(super) fn refuse(what: impl Display, place: Option<Place<'_>>) -> Error {
    let at = place.map(|it| format!(", at {}:{}", it.file, it.line)).unwrap_or_default();
    Error::new(ErrorKind::Unsupported, format_args!("the checks cannot handle {what}{at}"))
}

/// Bounds work that could grow faster than the text does.
pub(super) struct Budget {
    left: usize,
    excess: &'static str,
}

impl Budget {
    /// `excess` names what is refused when it runs out.
    pub(super) fn new(amount: usize, excess: &'static str) -> Self {
        Self { left: amount, excess }
    }

    pub(super) fn spend(&mut self, amount: usize) -> Result<()> {
        self.left = self.left.checked_sub(amount).ok_or_else(|| refuse(self.excess, None))?;
        Ok(())
    }
}
