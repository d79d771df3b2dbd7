//! Giving up work that waits for others, without letting its garbage pass as a result.

mod lifeline;
mod spoiled;

pub(crate) use lifeline::Cut;
pub use lifeline::Lifeline;
pub(crate) use spoiled::Spoiled;
