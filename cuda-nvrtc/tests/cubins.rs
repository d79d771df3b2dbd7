//! Kernels that are looked up in a real CUBIN, which the simulator runs as its PTX.

use cuda_driver::internal::checks::Source;
use cuda_driver::{Context, ErrorKind, In, InOut, Kernel, LaunchConfig, Module};
use cuda_nvrtc::{Bundle, Cache, Program};
use cuda_sim::{Config, Profile, Simulator, isolated};

const SOURCE: &str = r#"
struct Block { int values[WORDS]; };
extern "C" __global__ void none() {}
extern "C" __global__ void mixed(char a, double* out, short b, const float* in) { *out = a + b + *in; }
extern "C" __global__ void large(int* out, Block block, int at) { *out = block.values[at]; }
"#;

fn program(words: usize) -> Program {
    Program::new(SOURCE).define("WORDS", words).cache(Cache::off())
}

/// The profile may be older than this NVRTC, as a driver that loads a newer CUBIN is.
fn for_any_driver(ptx: &str) -> String {
    let (_, kernels) = ptx.split_once(".address_size").unwrap();
    format!(".version 7.0\n.target sm_75\n.address_size{kernels}")
}

/// Loads the CUBIN for `architecture`.
fn load(sim: &Simulator, program: &Program, architecture: &str) -> Module {
    let compiled = program.compile(architecture).unwrap();
    let cubin = compiled.cubin().unwrap();
    // SAFETY: it is NVRTC's output.
    unsafe {
        sim.substitute_ptx(cubin, &for_any_driver(compiled.ptx()));
        Module::load(&Context::new(0).unwrap(), cubin).unwrap()
    }
}

fn check_lookups<const WORDS: usize>(sim: &Simulator, module: &Module)
where
    [i32; WORDS]: bytemuck::Pod,
{
    sim.start_log();
    module.kernel::<()>("none").unwrap();
    module.kernel::<(i8, InOut<f64>, i16, In<f32>)>("mixed").unwrap();
    module.kernel::<(InOut<i32>, [i32; WORDS], i32)>("large").unwrap();
    let refusals = [
        module.kernel::<(u8,)>("none").unwrap_err(),
        module.kernel::<(i8, InOut<f64>, i16)>("mixed").unwrap_err(),
        module.kernel::<(i8, InOut<f64>, i32, In<f32>)>("mixed").unwrap_err(),
        module.kernel::<(InOut<i32>, [i32; 2], i32)>("large").unwrap_err(),
    ];
    assert!(refusals.iter().all(|error| error.kind() == ErrorKind::Signature), "{refusals:?}");
    // compute-sanitizer reports each call that fails.
    let mut failed = sim.take_log();
    failed.retain(|call| call.result() != 0);
    assert!(failed.is_empty(), "{failed:?}");
}

#[test]
fn sizes_are_checked_on_every_driver_with_no_call_that_fails() {
    for profile in [Profile::Cuda11_8, Profile::Cuda12_4, Profile::Cuda13] {
        isolated(Config::new().profile(profile), |sim| {
            for program in [program(512), program(512).relocatable(true)] {
                for architecture in ["sm_75", "sm_90"] {
                    check_lookups::<512>(sim, &load(sim, &program, architecture));
                }
            }
        });
    }
}

#[test]
fn since_12_9_so_are_those_for_blackwell_and_of_over_four_kilobytes() {
    isolated(Config::new().profile(Profile::Cuda12_4), |sim| {
        check_lookups::<512>(sim, &load(sim, &program(512), "sm_120"));
        check_lookups::<4096>(sim, &load(sim, &program(4096), "sm_90"));
    });
}

#[test]
fn an_unknown_name_lists_the_kernels_and_no_other_function() {
    isolated(Config::new().profile(Profile::Cuda11_8), |sim| {
        let source = r#"__device__ int counter;
            extern "C" __device__ __noinline__ void helper() { ++counter; }
            extern "C" __global__ void only() { helper(); }"#;
        let module = load(sim, &Program::new(source).cache(Cache::off()), "sm_90");
        let error = module.kernel::<()>("other").unwrap_err().to_string();
        assert!(error.contains("Its kernels are: only."), "{error}");
    });
}

#[test]
fn a_binary_that_cannot_be_read_is_checked_by_asking_the_driver() {
    isolated(Config::new(), |sim| {
        let ptx = program(512).compile("compute_75").unwrap();
        let fat_binary = [0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        // SAFETY: it is the whole of a fat binary that holds nothing.
        let module = unsafe {
            sim.substitute_ptx(&fat_binary, ptx.ptx());
            Module::load(&Context::new(0).unwrap(), &fat_binary).unwrap()
        };
        check_lookups::<512>(sim, &module);
    });
}

#[test]
fn a_binary_alone_is_launched_only_unchecked() {
    isolated(Config::new(), |sim| {
        let none: Kernel<()> = load(sim, &program(1), "sm_90").kernel("none").unwrap();
        let stream = Context::new(0).unwrap().stream().unwrap();
        let error = stream.launch(&none, LaunchConfig::new(1, 1), ()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("loaded from machine code"), "{error}");
    });
}

#[test]
fn since_12_9_a_safe_launch_needs_no_driver_that_reads_its_ptx() {
    isolated(Config::new().profile(Profile::Cuda11_8).compute_capability(8, 0), |sim| {
        let folder = tempfile::tempdir().unwrap();
        let program = program(1).cache(Cache::at(folder.path()));
        let (compiled, stored) = (program.compile("sm_80").unwrap(), program.bundle(&["sm_80"]));
        let stored = stored.unwrap().to_bytes();
        let source = Source::new(vec![compiled.ptx().into()]);
        let checked = source.instrument("mixed", &[false, true, false, true], None).unwrap().ptx;
        // In a bundle, the length of a checked CUBIN follows its PTX.
        let start = stored.windows(checked.len()).position(|it| it == checked.as_bytes()).unwrap();
        let (length, rest) = stored[start + checked.len()..].split_first_chunk().unwrap();
        // SAFETY: each CUBIN was made from its PTX, and `to_bytes` wrote the bundle.
        let bundle = unsafe {
            sim.substitute_ptx(compiled.cubin().unwrap(), &for_any_driver(compiled.ptx()));
            sim.substitute_ptx(&rest[..usize::from_le_bytes(*length)], &for_any_driver(&checked));
            Bundle::from_bytes(&stored).unwrap()
        };
        let ctx = Context::new(0).unwrap();
        let stream = ctx.stream().unwrap();
        assert!(Module::from_ptx(&ctx, &checked).is_err());
        for mixed in [program.kernel(&ctx, "mixed"), bundle.kernel(&ctx, "mixed")] {
            let mixed: Kernel<(i8, InOut<f64>, i16, In<f32>)> = mixed.unwrap();
            let (mut out, x) = (stream.alloc_zeroed(1).unwrap(), stream.upload(&[0.5]).unwrap());
            stream.launch(&mixed, LaunchConfig::new(1, 1), (1, &mut out, 2, &x)).unwrap();
            assert_eq!(stream.download(&out).unwrap(), [3.5]);
        }
    });
}
