//! Checks the tensor-core GEMMs and their sweep.

mod folder;
mod reports;
mod results;
mod sweep;
