//! What a program has loaded into one context, and the search for a kernel in it.

use cuda_driver::{Context, Kernel, Module, Parameter, Signature};
use cuda_sys::driver::CUresult;

use crate::base::dependency::Blamed;
use crate::compile::compiled::Artifact;
use crate::compile::recipe::Recipe;
use crate::load::failures::{Failures, Goal};
use crate::load::link;
use crate::names::{self, Symbols, demangle, signature, variables};
use crate::options::unit::check_expression;
use crate::{Error, ErrorKind, Result, Severity};

pub(crate) struct Loaded {
    context: Context,
    /// The first is the program's module. Each other adds one template instance to a copy of it.
    builds: Vec<Build>,
    /// The results of extra compiles that only read signatures, each with the index of its unit.
    probes: Vec<(usize, Symbols)>,
    failures: Failures,
}

struct Build {
    module: Module,
    /// One for each unit.
    artifacts: Vec<Artifact>,
}

/// Where a kernel is.
struct Found {
    build: usize,
    unit: usize,
    symbol: String,
}

impl Loaded {
    pub(crate) fn new(context: &Context) -> Self {
        let failures = Failures::default();
        Self { context: context.clone(), builds: Vec::new(), probes: Vec::new(), failures }
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    pub(crate) fn module(&mut self, recipe: &Recipe) -> Result<Module> {
        self.forget_if_stale();
        self.ensure_loaded(recipe)?;
        Ok(self.builds[0].module.clone())
    }

    pub(crate) fn kernel<S: Signature>(
        &mut self,
        recipe: &Recipe,
        name: &str,
    ) -> Result<Kernel<S>> {
        let found = self.locate(recipe, name)?;
        match self.attempt(Goal::Signature, name, |this| this.parameters(recipe, &found, name)) {
            Ok(mut parameters) => {
                if let Some(declaration) = self.artifact(&found).declarations.find(name) {
                    signature::add_names(&mut parameters, &declaration.parameters);
                }
                self.builds[found.build].module.declare(&found.symbol, parameters);
            }
            Err(error)
                if error.kind() == ErrorKind::Signature && signature::may_go_undeclared::<S>() => {}
            Err(error) => return Err(error),
        }
        self.builds[found.build].module.kernel(&found.symbol)
    }

    /// Finds a kernel, after compiling and loading what it needs.
    fn locate(&mut self, recipe: &Recipe, name: &str) -> Result<Found> {
        check_expression(name)?;
        self.forget_if_stale();
        if names::is_expression(name) && self.find(name)?.is_none() {
            self.attempt(Goal::Kernel, name, |this| this.instantiate(recipe, name))?;
        }
        self.ensure_loaded(recipe)?;
        self.find(name)?.map_or_else(|| self.find_unmangled(recipe, name), Ok)
    }

    /// Runs a step that may compile, unless it has failed before and would fail again.
    fn attempt<T>(
        &mut self,
        goal: Goal,
        name: &str,
        step: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if let Some(error) = self.failures.recall(goal, name).filter(|_| !self.is_stale()) {
            return Err(error);
        }
        step(self).map_err(|mut error| {
            // Other errors, such as the driver's, may pass with no change to the source.
            let is_about_a_name = error.code::<CUresult>().is_none()
                && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Signature);
            let blamed = error.detach().map(|Blamed(files)| files);
            if let Some(files) = blamed.or(is_about_a_name.then(Vec::new)) {
                // Once a module is loaded, `is_stale` checks these same files, so the failure need
                // not keep its own copy of the list.
                let files = if self.builds.is_empty() { files } else { Vec::new() };
                self.failures.add(goal, name, error.clone(), files);
            }
            error
        })
    }

    /// Whether a file has changed since the program was loaded. All builds read the same files, so
    /// only the first is checked.
    fn is_stale(&self) -> bool {
        !self.builds.iter().take(1).flat_map(|build| &build.artifacts).all(Artifact::is_current)
    }

    /// Drops the modules if a source file has changed. A module with device variables is kept, since
    /// kernels from a reloaded module would not share them with the kernels already handed out.
    fn forget_if_stale(&mut self) {
        if self.is_stale()
            && self.builds.iter().all(|build| variable_of(&build.artifacts).is_none())
        {
            *self = Self::new(&self.context);
        }
    }

    /// Fails if a source file has changed, since a new compile would not match the loaded module.
    fn refuse_stale(&self) -> Result<()> {
        if self.is_stale() {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "the source has changed since the program was loaded, and this kernel needs another \
                 compile. Clone the program to load it afresh.",
            ));
        }
        Ok(())
    }

    fn ensure_loaded(&mut self, recipe: &Recipe) -> Result<()> {
        if !self.builds.is_empty() {
            return Ok(());
        }
        self.attempt(Goal::Module, "", |this| this.add(recipe, recipe.compile_all(&this.context)?))
    }

    fn add(&mut self, recipe: &Recipe, artifacts: Vec<Artifact>) -> Result<()> {
        self.builds
            .push(Build { module: link::load(&self.context, recipe, &artifacts)?, artifacts });
        Ok(())
    }

    fn artifact(&self, found: &Found) -> &Artifact {
        &self.builds[found.build].artifacts[found.unit]
    }

    fn find(&self, name: &str) -> Result<Option<Found>> {
        for (build, Build { artifacts, .. }) in self.builds.iter().enumerate() {
            for (unit, artifact) in artifacts.iter().enumerate() {
                match artifact.symbols.named(name) {
                    [symbol] if artifact.symbols.kernels.contains(symbol) => {
                        return Ok(Some(Found { build, unit, symbol: symbol.into() }));
                    }
                    [] | [_] => {}
                    _ => {
                        return Err(name_error(format!(
                            "`{name}` is overloaded. Choose one kernel with a cast, as in \
                             `static_cast<void(*)(float*, int)>({name})`."
                        )));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Finds an `extern "C"` kernel by a name such as `ns::k`, where the scan missed the namespace.
    ///
    /// Its symbol is plain `k`, so only a compile can tell whether it is in `ns`.
    fn find_unmangled(&mut self, recipe: &Recipe, name: &str) -> Result<Found> {
        let symbol = names::unqualified(&names::canonical(name)).to_owned();
        let artifacts = &self.builds[0].artifacts;
        let unit = artifacts.iter().position(|artifact| artifact.symbols.kernels.contains(&symbol));
        let found =
            Found { build: 0, unit: unit.ok_or_else(|| self.unknown(recipe, name))?, symbol };
        let is_confirmed = |this: &Self| {
            this.probes.iter().any(|(_, probe)| probe.named(name).contains(&found.symbol))
        };
        if !is_confirmed(self) {
            self.attempt(Goal::Kernel, name, |this| {
                this.probe(recipe, &found, &[name.into()])?;
                if is_confirmed(this) { Ok(()) } else { Err(this.unknown(recipe, name)) }
            })?;
        }
        Ok(found)
    }

    fn instantiate(&mut self, recipe: &Recipe, name: &str) -> Result<()> {
        self.refuse_stale()?;
        let mut artifacts = match self.builds.first() {
            Some(first) => first.artifacts.clone(),
            None if recipe.units.len() > 1 => recipe.compile_all(&self.context)?,
            None => Vec::new(),
        };
        let owner =
            artifacts.iter().position(|artifact| artifact.declarations.find(name).is_some());
        let unit = owner.unwrap_or(0);
        let artifact = match recipe.compile(&self.context, unit, Some(name)) {
            Err(error) if blames_only_the_name(&error) => {
                self.ensure_loaded(recipe)?;
                let is_known = self.builds[0].artifacts[unit].declarations.find(name).is_some();
                return Err(if is_known { error } else { self.unknown(recipe, name) });
            }
            outcome => outcome?,
        };
        // The name may be valid C++ and yet no kernel, as an instance of a device function is.
        if !artifact.symbols.named(name).iter().any(|it| artifact.symbols.kernels.contains(it)) {
            self.ensure_loaded(recipe)?;
            return self.find(name)?.map(drop).ok_or_else(|| self.unknown(recipe, name));
        }
        match artifacts.get_mut(unit) {
            Some(replaced) => *replaced = artifact,
            None => artifacts.push(artifact),
        }
        if let Some(variable) = variable_of(&artifacts).filter(|_| !self.builds.is_empty()) {
            return Err(name_error(format!(
                "`{name}` is not in the module that is loaded, and a second module would have its \
                 own copy of the variable `{variable}`. Add `.instantiate({name:?})` to the program."
            )));
        }
        self.add(recipe, artifacts)
    }

    /// Reads the signature from the first compile, or failing that from one more that covers
    /// every kernel that the first missed.
    fn parameters(&mut self, recipe: &Recipe, found: &Found, name: &str) -> Result<Vec<Parameter>> {
        let artifact = self.artifact(found);
        if let Some(parameters) = artifact.symbols.parameters_of(&found.symbol) {
            return Ok(parameters);
        }
        let missed = artifact
            .symbols
            .kernels
            .iter()
            .filter(|entry| artifact.symbols.parameters_of(entry).is_none());
        let missed: Vec<_> = missed.map(|entry| demangle::name(entry)).collect();
        for kernels in [missed, vec![name.into()]] {
            if self.probed(found, name).is_none() {
                self.probe(recipe, found, &kernels)?;
            }
        }
        self.probed(found, name).ok_or_else(|| {
            Error::new(
                ErrorKind::Signature,
                format!(
                    "cannot read the declaration of `{name}`. Give its full C++ name, with any \
                     namespace, or take it from `Program::module`, which checks sizes only."
                ),
            )
        })
    }

    fn probe(&mut self, recipe: &Recipe, found: &Found, kernels: &[String]) -> Result<()> {
        self.refuse_stale()?;
        let probe = recipe.probe(found.unit, &self.artifact(found).architecture, kernels)?.symbols;
        // Only a probe that reads something new is kept, so that bad names cannot fill memory.
        let is_new = |name: &String| {
            probe.parameters_named(name).is_some() && self.probed(found, name).is_none()
        };
        if kernels.iter().any(is_new) {
            self.probes.push((found.unit, probe));
        }
        Ok(())
    }

    /// The parameters that an earlier probe read. It looks them up by name, since the symbol of a
    /// `static` kernel can differ between compiles.
    fn probed(&self, found: &Found, name: &str) -> Option<Vec<Parameter>> {
        let mut probes = self.probes.iter().filter(|(unit, _)| *unit == found.unit);
        probes.find_map(|(_, probe)| probe.parameters_named(name))
    }

    fn unknown(&self, recipe: &Recipe, name: &str) -> Error {
        let artifacts = &self.builds[0].artifacts;
        let entries = artifacts.iter().flat_map(|artifact| &artifact.symbols.kernels);
        let mut names: Vec<_> = entries.map(|entry| demangle::name(entry)).collect();
        let declared = artifacts.iter().flat_map(|artifact| &artifact.declarations.kernels);
        let templates: Vec<_> =
            declared.filter(|d| d.is_template).map(|d| d.visible_name()).collect();
        if templates.contains(&names::canonical(name)) {
            return name_error(format!(
                "`{name}` is a template. Give its arguments, as in `{name}<float>`."
            ));
        }
        names.extend(templates.iter().map(|template| format!("{template}<...>")));
        names.sort();
        names.dedup();
        let known = match names.is_empty() {
            true => "It has no `__global__` function at all.".into(),
            false => format!("Its kernels are: {}.", names.join(", ")),
        };
        name_error(format!("{} has no kernel `{name}`. {known}", recipe.units[0].display_name()))
    }
}

fn variable_of(artifacts: &[Artifact]) -> Option<String> {
    artifacts.iter().find_map(|artifact| variables::first_used(&artifact.ptx))
}

fn name_error(message: String) -> Error {
    Error::new(ErrorKind::NotFound, message)
}

fn blames_only_the_name(error: &Error) -> bool {
    let mut errors = error.diagnostics().iter().filter(|d| d.severity == Severity::Error);
    error.log().contains(names::NAME_EXPRESSIONS) && errors.all(|d| d.file.is_none())
}
