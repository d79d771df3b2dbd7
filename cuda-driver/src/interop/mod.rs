//! Working beside other libraries: their calls, their objects and their memory.

#[cfg(feature = "dlpack")]
pub mod dlpack;
mod foreign;
mod operand;
mod profiler;
mod reaching;
mod submit;
mod tracked;

pub use operand::Operand;
pub use reaching::Reaching;
pub use tracked::Tracked;
