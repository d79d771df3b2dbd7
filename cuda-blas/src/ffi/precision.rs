//! The accuracy that a user may give up for speed.

/// What is allowed. The default allows nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Precision {
    pub(crate) tf32: bool,
    pub(crate) f16_accumulation: bool,
    pub(crate) narrow_reductions: bool,
}
