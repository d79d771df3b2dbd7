//! Makes sure that an address has the same value in its check as in its access.
//!
//! ptxas may repeat a plain load, which another thread can change meanwhile. And it may keep a local
//! array in registers, where an unwritten element need not have one value.

use super::{Candidates, Flow, Origins};
use crate::checks::read::{CACHE_HINTS, is_among};
use crate::checks::tree::{Instruction, Kernel, Kind, PRINTF, RegionId, Register, Space};

/// Makes strong each load that feeds an address, and gives the local arrays that one may read.
pub(super) fn steady_addresses(
    kernel: &mut Kernel<'_>,
    flow: &Flow,
    origins: &Origins,
) -> Vec<RegionId> {
    let mut writers = vec![Vec::new(); kernel.registers.all.len()];
    let (mut due, mut stored_locally): (Vec<Register>, Vec<_>) = Default::default();
    for at in flow.instructions() {
        let it = &kernel.code[at];
        it.writes().for_each(|target| writers[target.index].push(at));
        for access in &it.accesses {
            due.extend(access.address.register().into_iter().chain(access.extent));
            due.extend(it.guard.map(|guard| guard.predicate));
        }
        if matches!(it.opcode, "brx" | PRINTF) {
            due.extend(it.reads());
        }
        if it.opcode == "st" && matches!(it.space(), Space::Local | Space::Generic) {
            stored_locally.extend(it.reads());
        }
    }
    // An address can also come through the carry flag.
    let carrying = flow.instructions().map(|at| &kernel.code[at]).filter(|it| it.has("cc"));
    let mut carried: Vec<_> = carrying.flat_map(Instruction::reads).collect();

    let (mut is_zeroed, mut zeroes_exposed) = (vec![false; kernel.regions.len()], false);
    let mut is_seen = vec![false; kernel.code.len()];
    while let Some(register) = due.pop() {
        for at in std::mem::take(&mut writers[register.index]) {
            if std::mem::replace(&mut is_seen[at], true) {
                continue;
            }
            let it = &kernel.code[at];
            due.extend(it.reads());
            if matches!(it.opcode, "addc" | "subc" | "madc") {
                due.append(&mut carried);
            }
            let ("ld", [access]) = (it.opcode, &it.accesses[..]) else { continue };
            let may_be = |space| access.space == space || access.space == Space::Generic;
            let (may_be_local, is_global, may_change) = match origins.candidates(kernel, access) {
                Candidates::Any => {
                    zeroes_exposed |= may_be(Space::Local);
                    let is_private = matches!(access.space, Space::Local | Space::Param);
                    (may_be(Space::Local), access.space == Space::Global, !is_private)
                }
                Candidates::Among(all) => {
                    all.iter().for_each(|&region| is_zeroed[region] = true);
                    let regions = || all.iter().map(|&region| &kernel.regions[region]);
                    (
                        regions().any(|it| it.kind == Kind::Local),
                        regions().all(|it| it.space() == Space::Global),
                        regions().any(|it| {
                            !matches!(it.kind, Kind::Local | Kind::Value(_) | Kind::Table { .. })
                        }),
                    )
                }
            };
            if may_be_local {
                due.append(&mut stored_locally);
            }
            if may_change {
                let has_scopes = kernel.target.0 >= 70 && kernel.version >= (6, 0);
                strengthen(&mut kernel.code[at], is_global && has_scopes);
            }
        }
    }
    if zeroes_exposed {
        origins.exposed(Space::Local).into_iter().for_each(|it| is_zeroed[it] = true);
    }
    (0..is_zeroed.len())
        .filter(|&it| is_zeroed[it] && kernel.regions[it].kind == Kind::Local)
        .collect()
}

/// A load that is relaxed within the block still uses the first-level cache. A volatile one is allowed anywhere.
fn strengthen(load: &mut Instruction<'_>, may_relax: bool) {
    load.modifiers.retain(|word| *word != "weak" && !is_among(word, CACHE_HINTS));
    if !["volatile", "relaxed", "acquire"].iter().any(|order| load.has(order)) {
        let order: &[_] = if may_relax { &["relaxed", "cta"] } else { &["volatile"] };
        load.modifiers.splice(0..0, order.iter().copied());
    }
}
