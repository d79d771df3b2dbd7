//! Launches a checked kernel named `k`.

use std::sync::Once;

use cuda_driver::internal::checks::{Checked, Origin, Record, Site, SiteKind, Source, Word};
use cuda_driver::{ArgList, Context, Dynamic, ErrorKind, LaunchConfig, Module, PinnedBuffer};
use cuda_nvrtc::{Cache, Program};
use cuda_sim::Config;

/// An argument, or memory beside the arguments.
#[derive(Clone)]
pub(crate) enum Arg {
    In(Vec<u32>),
    InOut(Vec<u32>),
    /// An `In` with the addresses of these: first the arguments, and then the launch's other memory.
    Pointers(Vec<usize>),
    Null,
    U32(u32),
    U64(u64),
    Struct(Vec<u32>),
    /// Memory that the launch does not declare.
    Hidden(Vec<u32>),
}

pub(crate) fn zeros(count: usize) -> Arg {
    Arg::InOut(vec![0; count])
}

/// A failure kills the context, so each gets a process.
#[track_caller]
pub(crate) fn case(body: impl FnOnce()) {
    cuda_sim::isolated(Config::new().compute_capability(9, 0), |_| body());
}

pub(crate) fn program(source: &str) -> Program {
    Program::new(source).name("k.cu").line_info(true).cache(Cache::off())
}

pub(crate) fn ptx_of(program: Program) -> String {
    program.compile("compute_80").unwrap().ptx().to_owned()
}

pub(crate) struct Launch {
    units: Vec<String>,
    config: LaunchConfig,
    others: Vec<Arg>,
    assembled: Once,
}

#[derive(Debug)]
pub(crate) struct Outcome {
    /// What each argument, and then the other memory, holds afterwards.
    pub(crate) memory: Vec<Vec<u32>>,
    pub(crate) failure: Option<(Site, Record)>,
    pub(crate) checked: Checked,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn passed(self) -> Vec<Vec<u32>> {
        assert_eq!(self.failure, None);
        self.memory
    }

    #[track_caller]
    pub(crate) fn failed(self) -> (Site, Record) {
        self.failure.expect("no check failed")
    }

    /// The origin and the offset of the access that failed, and whether it writes.
    #[track_caller]
    pub(crate) fn bad_access(self) -> (Origin, i64, bool) {
        let (site, record) = self.failed();
        let SiteKind::Access { origin, is_write, .. } = site.kind else { panic!("{site:?}") };
        (origin, record.offset as i64, is_write)
    }
}

impl Launch {
    pub(crate) fn cpp(source: &str) -> Self {
        Self::units(vec![ptx_of(program(source))])
    }

    /// `body` has `y` in `%y` as a global address, and `i` in `%i`. `items` come before the kernel.
    pub(crate) fn ptx(items: &str, body: &str) -> Self {
        Self::units(vec![format!(
            ".version 7.8\n.target sm_80\n.address_size 64\n{items}\n\
             .visible .entry k(.param .u64 y, .param .u32 i) {{\n\
             .reg .b64 %y, %d<9>; .reg .b32 %i, %r<9>; .reg .pred %p<3>;\n\
             ld.param.u64 %y, [y]; cvta.to.global.u64 %y, %y; ld.param.u32 %i, [i];\n{body}\nret;\n}}\n"
        )])
    }

    /// The first unit must hold whatever variables the kernel reaches.
    pub(crate) fn units(units: Vec<String>) -> Self {
        Self { units, config: LaunchConfig::new(1, 1), others: Vec::new(), assembled: Once::new() }
    }

    pub(crate) fn config(self, config: LaunchConfig) -> Self {
        Self { config, ..self }
    }

    pub(crate) fn beside(self, others: Vec<Arg>) -> Self {
        Self { others, ..self }
    }

    pub(crate) fn run(&self, arguments: &[Arg]) -> Outcome {
        let is_value = |it: &Arg| matches!(it, Arg::U32(_) | Arg::U64(_) | Arg::Struct(_));
        let is_pointer: Vec<_> = arguments.iter().map(|it| !is_value(it)).collect();
        let checked = Source::new(self.units.clone()).instrument("k", &is_pointer, None).unwrap();
        self.assembled.call_once(|| assemble(&checked.ptx));
        let (memory, record) = self.execute(arguments, Some(&checked));
        let failure = record.map(|record| (checked.sites[record.site as usize].clone(), record));
        Outcome { memory, failure, checked }
    }

    pub(crate) fn run_unchecked(&self, arguments: &[Arg]) -> Vec<Vec<u32>> {
        self.execute(arguments, None).0
    }

    /// Runs it both ways, which must leave the same bytes.
    #[track_caller]
    pub(crate) fn agree(&self, arguments: &[Arg]) -> Vec<Vec<u32>> {
        let (mut checked, mut plain) =
            (self.run(arguments).passed(), self.run_unchecked(arguments));
        for (index, _) in arguments.iter().enumerate().filter(|it| matches!(it.1, Arg::Pointers(_)))
        {
            (checked[index], plain[index]) = Default::default();
        }
        assert_eq!(checked, plain);
        checked
    }

    fn execute(
        &self,
        arguments: &[Arg],
        checked: Option<&Checked>,
    ) -> (Vec<Vec<u32>>, Option<Record>) {
        const TAG: u64 = 0x7A6;
        let ctx = Context::new(0).unwrap();
        let all: Vec<_> = arguments.iter().chain(&self.others).collect();
        // Each is an allocation of its own, whose ends the simulator knows, and can be read after a trap.
        let pinned = |words: &[u32]| {
            let mut buffer = ctx.alloc_pinned(words.len()).unwrap();
            buffer.write().unwrap().copy_from_slice(words);
            buffer
        };
        let mut buffers = Vec::from_iter(all.iter().map(|it| match it {
            Arg::In(words) | Arg::InOut(words) | Arg::Hidden(words) => pinned(words),
            Arg::Pointers(targets) => pinned(&vec![0; 2 * targets.len()]),
            _ => pinned(&[]),
        }));
        let row = |(it, buffer): (&&Arg, &PinnedBuffer<u32>)| {
            let (address, bytes) =
                (if buffer.is_empty() { 0 } else { buffer.as_raw() }, 4 * buffer.len() as u64);
            [address, bytes, if matches!(it, Arg::InOut(_)) { bytes } else { 0 }]
        };
        let rows: Vec<_> = all.iter().zip(&buffers).map(row).collect();
        for (it, buffer) in all.iter().zip(&mut buffers) {
            if let Arg::Pointers(targets) = it {
                let addresses: Vec<_> = targets.iter().map(|&target| rows[target][0]).collect();
                buffer.write().unwrap().copy_from_slice(bytemuck::cast_slice(&addresses));
            }
        }
        let others = self.others.iter().zip(&rows[arguments.len()..]);
        let mut declared: Vec<_> =
            others.filter(|it| !matches!(it.0, Arg::Hidden(_))).map(|it| *it.1).collect();
        declared.sort_unstable();
        let (table, record) = (
            pinned(bytemuck::cast_slice(declared.as_flattened())),
            pinned(&[0; size_of::<Record>() / 4]),
        );

        let mut list = ArgList::new();
        for (it, row) in arguments.iter().zip(&rows) {
            match it {
                Arg::U32(value) => list.push_bytes(&value.to_le_bytes()),
                Arg::U64(value) => list.push_bytes(&value.to_le_bytes()),
                Arg::Struct(words) => list.push_bytes(bytemuck::cast_slice(words)),
                _ => list.push_bytes(&row[0].to_le_bytes()),
            };
        }
        let original = std::cell::LazyCell::new(|| Module::from_ptx(&ctx, &self.units[0]).unwrap());
        let module = checked.map(|checked| {
            let words = checked.words.iter().map(|word| match word {
                &Word::Limit { parameter, bytes, is_write } => {
                    (rows[parameter][1 + usize::from(is_write)] + 1).saturating_sub(bytes)
                }
                Word::Variable { symbol, .. } => original.constant::<u8>(symbol).unwrap().as_raw(),
                Word::Reached => table.as_raw(),
                Word::ReachedCount => declared.len() as u64,
                Word::Record => record.as_raw(),
                Word::Tag => TAG,
            });
            list.push_bytes(bytemuck::cast_slice(&words.collect::<Vec<_>>()));
            Module::from_ptx(&ctx, &checked.ptx).unwrap()
        });
        let kernel = module.as_ref().unwrap_or_else(|| &original).kernel::<Dynamic>("k").unwrap();
        let stream = ctx.stream().unwrap();
        // SAFETY: it runs on the simulator, which stops any stray access, and ends before the buffers do.
        let launched = unsafe { stream.launch_unchecked(&kernel, self.config, &list) };
        let result = launched.and_then(|()| stream.synchronize());

        let read = |buffer: &PinnedBuffer<u32>| match buffer.len() {
            0 => Vec::new(),
            // SAFETY: the simulator's pinned memory has one address, and the kernel has ended.
            length => unsafe { std::slice::from_raw_parts(buffer.as_raw() as *const u32, length) }
                .to_vec(),
        };
        let memory: Vec<_> = buffers.iter().map(read).collect();
        for (it, now) in all.iter().zip(&memory) {
            if let Arg::In(before) | Arg::Hidden(before) = it {
                assert_eq!(now, before, "the kernel wrote what it may not");
            }
        }
        let record: Record = bytemuck::pod_read_unaligned(bytemuck::cast_slice(&read(&record)));
        let record = result.err().map(|error| {
            assert_eq!(
                (error.kind(), record.is_set, record.tag),
                (ErrorKind::Fault, 1, TAG),
                "{error}"
            );
            record
        });
        (memory, record)
    }
}

/// Has the real ptxas accept a module, by way of an `asm` statement that ends its own kernel early.
fn assemble(ptx: &str) {
    let module = ptx.splitn(4, '\n').last().unwrap();
    let text = format!("ret; }}\n{module}\n.visible .entry tail() {{");
    let source = format!("extern \"C\" __global__ void head() {{ asm volatile({text:?}); }}");
    let compiled = Program::new(source).cache(Cache::off()).compile("sm_80");
    assert!(compiled.unwrap_or_else(|error| panic!("{error}\n{ptx}")).cubin().is_some());
}
