use cuda_driver::{Context, Dynamic, In, InOut, Kernel, LaunchConfig};
use cuda_nvrtc::{Bundle, ErrorKind, Program};

use crate::support::{assert_contains, compiles_in, context, uncached};

/// The program for this device, after a trip through its bytes.
fn stored(program: Program, ctx: &Context) -> Bundle {
    let capability = ctx.device().compute_capability();
    let architecture = format!("sm_{}{}", capability.major(), capability.minor());
    let bytes = program.bundle(&[&architecture]).unwrap().to_bytes();
    // SAFETY: `to_bytes` wrote these.
    unsafe { Bundle::from_bytes(&bytes) }.unwrap()
}

#[track_caller]
fn result_of(bundle: &Bundle, ctx: &Context, name: &str) -> i32 {
    let kernel: Kernel<(InOut<i32>,)> = bundle.kernel(ctx, name).unwrap();
    let stream = ctx.stream().unwrap();
    let mut out = stream.upload(&[0]).unwrap();
    stream.launch(&kernel, LaunchConfig::new(1, 1), (&mut out,)).unwrap();
    stream.download(&out).unwrap()[0]
}

#[test]
fn kernels_and_variables_are_found_by_their_cpp_names_with_no_compile() {
    let ctx = context();
    let program = uncached(
        r#"namespace a { __constant__ int base; __global__ void k(int* out) { *out = base + 1; } }
        namespace b { extern "C" __global__ void c(int* out) { *out = a::base + 2; } }
        template <class T, int N> __global__ void t(int* out) { *out = a::base + N; }
        __global__ void o(int* out) { *out = a::base + 4; }
        __global__ void o(const float*) {}"#,
    );
    let bundle = stored(program.instantiate("t<unsigned, 3>"), &ctx);
    assert_eq!(bundle.kernel_names(), ["a::k", "c", "o", "t<unsigned, 3>"]);
    let compiles = compiles_in(|| {
        let mut base = bundle.module(&ctx).unwrap().constant("a::base").unwrap();
        ctx.stream().unwrap().upload_into(&[10], &mut base).unwrap();
        let names = [
            "::a::k",
            "b::c",
            "t<unsigned,3>",
            "t<unsigned int, 3>",
            "static_cast<void (*)(int *)>(o)",
        ];
        assert_eq!(names.map(|name| result_of(&bundle, &ctx, name)), [11, 12, 13, 13, 14]);
    });
    assert_eq!(compiles, 0);

    let error = |name| bundle.kernel::<Dynamic>(&ctx, name).unwrap_err();
    assert_eq!(error("k").kind(), ErrorKind::NotFound);
    assert_contains(error("k"), "Its kernels are: a::k, c, o, t<unsigned, 3>.");
    assert_contains(error("t<int, 1>"), "instantiate");
    assert_contains(error("o"), "`static_cast<void(*)(const float*)>(o)`");
}

#[test]
fn a_signature_is_refused_in_the_words_of_a_program() {
    let (ctx, program) = (context(), uncached("__global__ void k(const float* x, unsigned n) {}"));
    let bundle = stored(program.clone(), &ctx);
    bundle.kernel::<(In<f32>, u32)>(&ctx, "k").unwrap();
    let error = bundle.kernel::<(InOut<f32>, i32)>(&ctx, "k").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Signature);
    let expected = program.kernel::<(InOut<f32>, i32)>(&ctx, "k").unwrap_err();
    assert_eq!(error.to_string(), expected.to_string());
}

#[test]
fn a_linked_program_is_bundled_whole() {
    let ctx = context();
    let main = uncached("extern __device__ int f(int); __global__ void k(int* x) { *x = f(3); }");
    let helper = "__device__ int f(int x) { return 2 * x; } __global__ void h(int* x) { *x = 1; }";
    let bundle = stored(main.link(Program::new(helper)), &ctx);
    assert_eq!(["k", "h"].map(|name| result_of(&bundle, &ctx, name)), [6, 1]);
}

#[test]
fn a_declaration_that_cannot_be_read_spoils_no_other() {
    let ctx = context();
    // The function hides the struct, so the cast that is made from the symbol does not compile.
    let source = "struct S; __device__ void S() {} __global__ void k(struct S*) {}
        __global__ void k(int* x) { *x = 1; } __global__ void k(float (*)[4]) {}";
    let bundle = stored(uncached(source), &ctx);
    assert_eq!(result_of(&bundle, &ctx, "static_cast<void(*)(int*)>(k)"), 1);
    bundle.kernel::<Dynamic>(&ctx, "static_cast<void(*)(float(*)[4])>(k)").unwrap();
    assert!(bundle.kernel::<Dynamic>(&ctx, "_Z1kP1S").unwrap().parameters().is_none());
    let error = bundle.kernel::<(InOut<u8>,)>(&ctx, "_Z1kP1S").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Signature);
    assert_contains(error, "`Program::instantiate`");

    let cast = "static_cast<void(*)(struct S*)>(k)";
    let bundle = stored(uncached(source).instantiate(cast), &ctx);
    assert_eq!(bundle.kernel::<Dynamic>(&ctx, cast).unwrap().parameters().unwrap().len(), 1);
}
