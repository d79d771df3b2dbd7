//! What every layer uses, and what needs no driver: errors, element types, locks and forks.

mod diagnostic;
mod dim3;
mod driver_codes;
mod element;
mod error;
mod fork;
mod fp8;
mod sync;

pub use diagnostic::{Diagnostic, Severity};
pub use dim3::{Dim3, Extent};
pub use element::Class;
pub(crate) use element::ElementType;
pub use error::{Error, ErrorKind, Result};
pub(crate) use error::{invalid, log_failure};
pub use fork::refuse_child;
pub(crate) use fork::{has_forked, watch_forks};
pub use fp8::{F8E4M3, F8E5M2};
pub(crate) use sync::{AtomicU64, Mutex, MutexGuard, lock, unlocked};
