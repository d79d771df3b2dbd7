//! Safe [NCCL](https://docs.nvidia.com/deeplearning/nccl/user-guide/docs/index.html): collectives
//! across GPUs and hosts. They are ordered as any other work is, and they can be captured.
//!
//! ```
//! use cuda_driver::{Context, Device};
//! use cuda_nccl::{Clique, Operation, Reduction};
//!
//! let (mut streams, mut counts) = (Vec::new(), Vec::new());
//! for device in 0..Device::all()?.len() {
//!     streams.push(Context::new(device)?.stream()?);
//!     counts.push(streams[device].upload(&[1_u64])?);
//! }
//! let clique = Clique::new(&streams)?;
//! clique.run(counts.iter_mut().map(|it| Operation::all_reduce_in_place(it, Reduction::Sum)))?;
//! assert_eq!(streams[0].download(&counts[0])?, [clique.size() as u64]);
//! # Ok::<(), cuda_nccl::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | use several GPUs from one thread | [`Clique`], [`CliqueGraph`] |
//! | be one rank among threads, processes or hosts | [`Communicator`], [`UniqueId`], [`Placement`] |
//! | say what to exchange | [`Operation`], [`Reduction`], [`Element`] |
//!
//! # When a peer is dead or late
//!
//! Two threads watch each communicator. If NCCL reports an error, or work that it is part of is
//! still unfinished after the timeout, they abort it. Its calls then fail with
//! [`ErrorKind::Aborted`], and so does every wait on its devices. Drop it and its graphs: the devices
//! then work again. Restore the buffers that were written since they were last synchronized, as only
//! a host read of such a buffer itself still fails.
//!
//! Other ranks are not told, and their part of that work may end with garbage.

mod agreement;
mod call;
mod clique;
mod communicator;
mod element;
mod error;
mod id;
mod operation;
mod placement;
mod ranks;
mod watchdog;

pub use clique::{Clique, CliqueGraph};
pub use communicator::Communicator;
pub use cuda_driver::{Error, ErrorKind, Result};
pub use element::{Element, Reduction};
pub use id::UniqueId;
pub use operation::Operation;
pub use placement::Placement;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No update under our locks can be left half done by a panic, so poison is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
