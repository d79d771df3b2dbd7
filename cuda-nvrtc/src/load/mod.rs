//! Links compiled units, loads them into a context, and finds their kernels there.

pub(crate) mod code;
mod failures;
pub(crate) mod link;
pub(crate) mod loaded;
