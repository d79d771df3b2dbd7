//! Chooses the checks.
//!
//! Soundness rests on `flow`, `values`, `plan` and `steady`. It does not rest on `origins`, since a
//! wrong guess there can only make a check fail.

mod flow;
mod origins;
mod plan;
mod steady;
mod values;

pub(super) use flow::Flow;
pub(super) use origins::{Candidates, Origins};
pub(super) use plan::{Batch, Plan};

use super::tree::{Kernel, RegionId};
use crate::base::Result;

pub(super) struct Analysis {
    pub(super) flow: Flow,
    pub(super) origins: Origins,
    pub(super) plan: Plan,
    /// The local arrays to fill with zeros on entry.
    pub(super) zeroed: Vec<RegionId>,
}

pub(super) fn analyze(kernel: &mut Kernel<'_>) -> Result<Analysis> {
    let flow = Flow::new(kernel)?;
    let origins = Origins::new(kernel, &flow);
    let plan = Plan::new(kernel, &flow, &origins);
    let zeroed = steady::steady_addresses(kernel, &flow, &origins);
    Ok(Analysis { flow, origins, plan, zeroed })
}
