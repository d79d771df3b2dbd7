//! Code in a form that the driver takes, and the loading of the first form that it accepts.

use cuda_driver::{Context, Module};

use crate::Result;
use crate::options::architecture::Format;

/// A whole program in one format.
pub(crate) struct Code {
    pub(crate) format: Format,
    /// Whether the images go through the driver's linker. If not, there is exactly one.
    pub(crate) needs_linking: bool,
    pub(crate) images: Vec<Box<[u8]>>,
}

impl Code {
    /// # Safety
    ///
    /// Each image is the whole and unaltered output of one of NVIDIA's tools.
    unsafe fn load(&self, context: &Context) -> Result<Module> {
        let images: Vec<&[u8]> = self.images.iter().map(|image| &**image).collect();
        // SAFETY: the caller's promise.
        unsafe {
            match images[..] {
                [only] if !self.needs_linking => Module::load(context, only),
                _ => Module::link(context, &images),
            }
        }
    }
}

/// Offers the driver each choice in turn, and says which it took. A choice is an architecture and
/// code for it, and there is at least one.
///
/// # Safety
///
/// Each image is the whole and unaltered output of one of NVIDIA's tools.
pub(crate) unsafe fn load_first(
    context: &Context,
    choices: &[(&str, &Code)],
) -> Result<(usize, Module)> {
    let mut refusals = String::new();
    let mut index = 0;
    loop {
        let (architecture, code) = choices[index];
        // SAFETY: the caller's promise.
        let error = match unsafe { code.load(context) } {
            Ok(module) => return Ok((index, module)),
            Err(error) if error.is_fatal() || choices.len() == 1 => return Err(error),
            Err(error) => error,
        };
        let format = if code.format == Format::Cubin { "CUBIN" } else { "PTX" };
        refusals += &format!("\n{format}: {error}");
        index += 1;
        if index == choices.len() {
            let message = format!("the driver took neither the CUBIN nor the PTX.{refusals}");
            return Err(error.with_message(message));
        }
        log::info!("passing over the {format} for {architecture}, since {error}");
    }
}

/// The units of the first code that is PTX. An image that is not text is the device runtime's library.
pub(crate) fn ptx_units(codes: &[Code]) -> Vec<String> {
    let images =
        codes.iter().find(|code| code.format == Format::Ptx).into_iter().flat_map(|it| &it.images);
    images.filter_map(|image| str::from_utf8(image).ok().map(String::from)).collect()
}
