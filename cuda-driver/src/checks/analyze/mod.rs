//! Chooses the checks.
//!
//! Soundness rests on `flow`, `values`, `plan` and `steady`. It does not rest on the guesses of
//! `origins`, since a wrong one can only make a check fail.

mod flow;
mod origins;
mod plan;
mod steady;
mod values;

pub(super) use flow::Flow;
pub(super) use origins::{Candidates, Origins};
pub(super) use plan::{Batch, Plan};

use super::tree::{Kernel, Kind, RegionId, Space};
use crate::base::Result;

pub(super) struct Analysis {
    pub(super) flow: Flow,
    pub(super) origins: Origins,
    pub(super) plan: Plan,
    /// The local arrays to fill with zeros on entry.
    pub(super) zeroed: Vec<RegionId>,
    pub(super) writes_variables: bool,
}

pub(super) fn analyze(kernel: &mut Kernel<'_>) -> Result<Analysis> {
    let flow = Flow::new(kernel)?;
    let origins = Origins::new(kernel, &flow);
    let plan = Plan::new(kernel, &flow, &origins);
    let zeroed = steady::steady_addresses(kernel, &flow, &origins);
    let writes_variables = writes_variables(kernel, &flow, &origins);
    Ok(Analysis { flow, origins, plan, zeroed, writes_variables })
}

fn writes_variables(kernel: &Kernel<'_>, flow: &Flow, origins: &Origins) -> bool {
    let is_variable =
        |id: RegionId| matches!(kernel.regions[id].kind, Kind::Variable { is_writable: true, .. });
    let has_any = (0..kernel.regions.len()).any(is_variable);
    let accesses = flow.instructions().flat_map(|at| &kernel.code[at].accesses);
    accesses.filter(|access| access.is_write).any(|access| {
        match origins.candidates(kernel, access) {
            Candidates::Among(regions) => regions.into_iter().any(is_variable),
            Candidates::Any => has_any && matches!(access.space, Space::Generic | Space::Global),
        }
    })
}
