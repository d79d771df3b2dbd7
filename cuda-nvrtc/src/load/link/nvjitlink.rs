//! Every call into nvJitLink.

use std::collections::{BTreeMap, HashSet};
use std::ptr;

use cuda_sys::NvJitLink;
use cuda_sys::nvjitlink::{nvJitLinkHandle, nvJitLinkInputType as Input, nvJitLinkResult};

use super::{Inputs, symbols};
use crate::compile::compiler::{Strings, function, on_large_stack};
use crate::compile::recipe::Recipe;
use crate::load::code::Code;
use crate::names::demangle;
use crate::options::architecture::Format;
use crate::{Error, ErrorKind, Result};

impl Inputs<'_> {
    /// What nvJitLink makes of the units. That is nothing if it is not installed or has no work,
    /// unless link-time optimization was asked for.
    pub(super) fn linked(&self, recipe: &Recipe) -> Result<Vec<Code>> {
        let is_lto = recipe.units[0].options.lto;
        let mut formats = Vec::new();
        formats.extend(
            (self.needs_linking() && !self.units[0].cubin.is_empty()).then_some(Format::Cubin),
        );
        // The device runtime is machine code, so it cannot become part of PTX.
        formats.extend((is_lto && self.device_runtime.is_none()).then_some(Format::Ptx));
        if formats.is_empty() {
            return Ok(Vec::new());
        }
        let library = match NvJitLink::get() {
            Ok(library) => library,
            Err(cause) if is_lto => {
                return Err(Error::from(cause).during("link-time optimization needs nvJitLink"));
            }
            Err(cause) => {
                log::info!("the driver will link, since {cause}");
                return Ok(Vec::new());
            }
        };
        self.refuse_duplicates()?;
        let link = |format| {
            let image = on_large_stack(|| self.link(library, recipe, format))?;
            Ok(Code { format, needs_linking: false, images: vec![image.into()] })
        };
        formats.into_iter().map(link).collect()
    }

    /// Refuses a symbol that two units define. nvJitLink would only print a message, and pick one.
    fn refuse_duplicates(&self) -> Result<()> {
        let mut seen = HashSet::new();
        let mut defined =
            self.units.iter().flat_map(|it| symbols::with_linkage(&it.ptx, ".visible"));
        defined.find(|&symbol| !seen.insert(symbol)).map_or(Ok(()), |symbol| {
            let message = format!(
                "cannot link: two units define `{}`. Keep one definition, or declare it `inline` \
                 or `static`.",
                demangle::name(symbol)
            );
            Err(Error::new(ErrorKind::Compilation, message))
        })
    }

    fn link(
        &self,
        library: &'static NvJitLink,
        recipe: &Recipe,
        format: Format,
    ) -> Result<Vec<u8>> {
        let is_lto = recipe.units[0].options.lto;
        let mut options = vec![format!("-arch={}", self.units[0].architecture)];
        if is_lto {
            options.extend(lto_options(recipe)?);
        }
        options.extend((format == Format::Ptx).then(|| "-ptx".into()));
        let linker = Linker::create(library, &options)?;
        for (artifact, unit) in self.units.iter().zip(&recipe.units) {
            let name = unit.display_name();
            let (kind, image) = match is_lto {
                true => (Input::NVJITLINK_INPUT_LTOIR, &artifact.lto_ir),
                false => (Input::NVJITLINK_INPUT_CUBIN, &artifact.cubin),
            };
            // SAFETY: the image is NVRTC's whole output of that kind.
            unsafe { linker.add(kind, image, crate::includes::short_names::file_name(&name)) }?;
        }
        if let Some(archive) = &self.device_runtime {
            // SAFETY: the archive is the toolkit's.
            unsafe { linker.add(Input::NVJITLINK_INPUT_LIBRARY, archive, "cudadevrt") }?;
        }
        linker.complete(format)
    }
}

/// With link-time optimization the linker generates the code, and the units' output does not tell
/// it these options. The first unit that sets one decides it for all.
fn lto_options(recipe: &Recipe) -> Result<Vec<String>> {
    let bit = |value: &str| if value == "false" { "0" } else { "1" };
    let mut single = BTreeMap::new();
    let mut options = vec!["-lto".to_owned()];
    for unit in &recipe.units {
        let flags = unit.options.command_line()?.flags;
        // A macro's value is text, even where it looks like an option.
        let flags = flags.iter().filter(|flag| !flag.starts_with("--define-macro="));
        // What fast math implies comes last, so that an explicit option overrides it.
        let is_fast = flags.clone().any(|flag| flag.trim_start_matches('-') == "use_fast_math");
        let implied = is_fast.then_some("--ftz=true --prec-div=false --prec-sqrt=false");
        let mut words = flags.map(String::as_str).chain(implied).flat_map(str::split_whitespace);
        while let Some(word) = words.next() {
            let (name, value) = word.split_once('=').map_or((word, None), |(a, b)| (a, Some(b)));
            let mut value = || value.or_else(|| words.next()).unwrap_or_default();
            let (name, value) = match name.trim_start_matches('-') {
                _ if !name.starts_with('-') => continue,
                "fmad" => ("-fma=", bit(value())),
                "ftz" => ("-ftz=", bit(value())),
                "prec-div" => ("-prec-div=", bit(value())),
                "prec-sqrt" => ("-prec-sqrt=", bit(value())),
                "maxrregcount" => ("-maxrregcount=", value()),
                "generate-line-info" | "lineinfo" => ("-lineinfo", ""),
                "device-debug" | "G" => ("-g", ""),
                "ptxas-options" | "Xptxas" => {
                    options.push(format!("-Xptxas={}", value()));
                    continue;
                }
                _ => continue,
            };
            single.entry(name).or_insert_with(|| format!("{name}{value}"));
        }
    }
    options.extend(single.into_values());
    Ok(options)
}

/// A link in progress. `raw` is live or null.
struct Linker {
    library: &'static NvJitLink,
    raw: nvJitLinkHandle,
}

impl Linker {
    fn create(library: &'static NvJitLink, options: &[String]) -> Result<Self> {
        log::debug!("linking with {}: {}", library.path().display(), options.join(" "));
        let mut options = Strings::new(options.iter())?;
        let (count, create) = (options.count as u32, function(&library.api().nvJitLinkCreate)?);
        let mut linker = Self { library, raw: ptr::null_mut() };
        // SAFETY: the array holds `count` strings. Even a failure may give a handle, for its log.
        let result = unsafe { create(&mut linker.raw, count, options.pointers.as_mut_ptr()) };
        linker.check(result).map(|()| linker)
    }

    /// # Safety
    ///
    /// `image` is the whole and unaltered output of one of NVIDIA's tools, of this kind.
    unsafe fn add(&self, kind: Input, image: &[u8], name: &str) -> Result<()> {
        let (add, name) =
            (function(&self.library.api().nvJitLinkAddData)?, Strings::new([name].iter())?);
        // SAFETY: the linker is live, the image has this size, and the caller vouches for it.
        self.check(unsafe {
            add(self.raw, kind, image.as_ptr().cast(), image.len(), name.pointers[0])
        })
    }

    fn complete(&self, format: Format) -> Result<Vec<u8>> {
        let api = self.library.api();
        // SAFETY: the linker is live.
        self.check(unsafe { function(&api.nvJitLinkComplete)?(self.raw) })?;
        let size_of = match format {
            Format::Cubin => &api.nvJitLinkGetLinkedCubinSize,
            Format::Ptx => &api.nvJitLinkGetLinkedPtxSize,
        };
        let mut size = 0;
        // SAFETY: the linker is live, and the call writes one integer.
        self.check(unsafe { function(size_of)?(self.raw, &mut size) })?;
        let mut image = vec![0_u8; size];
        let out = image.as_mut_ptr();
        // SAFETY: the buffer has the size that nvJitLink asked for.
        self.check(unsafe {
            match format {
                Format::Cubin => function(&api.nvJitLinkGetLinkedCubin)?(self.raw, out.cast()),
                Format::Ptx => function(&api.nvJitLinkGetLinkedPtx)?(self.raw, out.cast()),
            }
        })?;
        if format == Format::Ptx {
            image.retain(|&byte| byte != 0);
        }
        Ok(image)
    }

    fn check(&self, result: nvJitLinkResult) -> Result<()> {
        if result == nvJitLinkResult::NVJITLINK_SUCCESS {
            return Ok(());
        }
        let log = self.error_log().unwrap_or_default();
        let version = self.library.version().map(|it| format!(" {it}")).unwrap_or_default();
        let is_missing = log.contains("Undefined reference") || log.contains("Unresolved extern");
        let advice = match is_missing {
            true => "Add the source that defines it with `Program::link`.",
            false => {
                "If it is older than NVRTC, install that of NVRTC's version, or name that \
                 file in CUDA_SAFE_NVJITLINK."
            }
        };
        let message = format!(
            "nvJitLink{version} at {} failed with code {}:\n{}\n{advice}",
            self.library.path().display(),
            result.0,
            symbols::demangle_message(&log),
        );
        Err(Error::new(ErrorKind::Compilation, message).attach(result).with_output(Vec::new(), log))
    }

    fn error_log(&self) -> Option<String> {
        let (api, raw) = (self.library.api(), Some(self.raw).filter(|raw| !raw.is_null())?);
        let mut size = 0;
        // SAFETY: the linker is live, and the call writes one integer.
        let result = unsafe { api.nvJitLinkGetErrorLogSize.get().ok()?(raw, &mut size) };
        (result == nvJitLinkResult::NVJITLINK_SUCCESS).then_some(())?;
        let mut log = vec![0_u8; size + 1];
        // SAFETY: the buffer has the size that nvJitLink asked for, and room for a NUL besides.
        let _ = unsafe { api.nvJitLinkGetErrorLog.get().ok()?(raw, log.as_mut_ptr().cast()) };
        Some(String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).into())
    }
}

impl Drop for Linker {
    fn drop(&mut self) {
        if let Ok(destroy) = self.library.api().nvJitLinkDestroy.get()
            && !self.raw.is_null()
        {
            // SAFETY: the linker is live, and is not used again.
            let _ = unsafe { destroy(&mut self.raw) };
        }
    }
}
