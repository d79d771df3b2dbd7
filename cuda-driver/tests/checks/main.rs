//! What the pass that adds checks refuses, and what it prints. cuda-nvrtc's tests run its output.

mod fuzz;
mod output;
mod refusals;

use cuda_driver::Result;
use cuda_driver::internal::checks::{Checked, Source};

const HEADER: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";

/// A kernel whose body has a pointer in `%y`, and an integer in `%i`.
fn kernel(name: &str, body: &str) -> String {
    format!(
        ".visible .entry {name}(.param .u64 y, .param .u32 i) {{\n\
         .reg .b64 %y, %d<9>; .reg .b32 %i, %r<9>; .reg .pred %p<3>;\n\
         ld.param.u64 %y, [y]; ld.param.u32 %i, [i];\n{body}\nret;\n}}\n"
    )
}

fn module(items: &str, body: &str) -> String {
    format!("{HEADER}{items}\n{}", kernel("k", body))
}

fn instrument(units: impl Into<Vec<String>>) -> Result<Checked> {
    Source::new(units.into()).instrument("k", &[true, false], None)
}
