//! Rewrites a kernel's PTX so that it checks each access to memory.

mod output;

pub use output::{Checked, Origin, Record, Site, SiteKind, Word};

use crate::base::{Error, ErrorKind, Result};

/// The PTX of a module.
#[derive(Debug)]
pub struct Source {
    units: Vec<String>,
}

impl Source {
    /// Takes one unit, or the several that were linked. Nothing is read until it is needed.
    pub fn new(units: Vec<String>) -> Self {
        Self { units }
    }

    /// Whether any kernel may need a [`Word::Variable`].
    pub fn has_variables(&self) -> bool {
        !self.units.is_empty()
    }

    /// Adds the checks to one kernel. `is_pointer` has an entry for each of its parameters.
    pub fn instrument(
        &self,
        kernel: &str,
        is_pointer: &[bool],
        _max_registers: Option<u32>,
    ) -> Result<Checked> {
        let count = is_pointer.len();
        Err(Error::new(
            ErrorKind::Unsupported,
            format!("cannot check {kernel} of {count} parameters"),
        ))
    }
}
