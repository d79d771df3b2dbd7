//! cuBLAS's handles with their workspaces, and which stream uses which.

mod pool;
mod resources;
mod setup;
mod submit;

pub(crate) use pool::{Pool, Slot, lock};
pub(crate) use setup::Setup;
pub(crate) use submit::Handle;
