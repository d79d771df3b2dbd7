//! What every layer shares: errors, diagnostics, and the files that a result depends on.

pub(crate) mod dependency;
pub(crate) mod diagnostic;
pub(crate) mod error;
pub(crate) mod file;
