//! Gives a dynamic kernel its C++ parameters, so that each launch is checked as a signature is.

use cuda_driver::{Dynamic, Kernel};

use super::signature::Parameter;

/// `names` holds the parameters' names, as far as they are known.
pub(crate) fn checked(
    kernel: Kernel<Dynamic>,
    cpp: Vec<Parameter>,
    names: &[String],
) -> Kernel<Dynamic> {
    let mut names = if names.len() == cpp.len() { names } else { &[] }.iter();
    let parameters = cpp.into_iter().map(|cpp| {
        let name = names.next().cloned().unwrap_or_default();
        cuda_driver::Parameter::new(name, cpp.name.clone(), cpp.passing, move |rust| {
            let why = cpp.objection(rust)?;
            let fix = cpp.rust_type().map(|fix| format!(" It takes `{fix}`.")).unwrap_or_default();
            Some((why + &fix).trim_start().into())
        })
    });
    kernel.with_parameters(parameters.collect())
}
