use cuda_driver::{Dynamic, InOut, LaunchConfig};
use cuda_nvrtc::ErrorKind;

use crate::support::*;

#[test]
fn many_kernels_from_one_source_cost_one_compile() {
    let source = r#"
        #include "more.cuh"
        #define JOIN(a, b) a##b
        #define KERNEL(suffix, value) \
            extern "C" __global__ void JOIN(made_, suffix)(int* out) { *out = value; }
        extern "C" { __global__ void first(int* out) { *out = 1; } }
        static __global__ void local(int* out) { *out = 2; }
        namespace { __global__ void hidden(int* out) { *out = 3; } }
        namespace a::b {
            __global__ void first(int* out) { *out = 4; }
            extern "C" __global__ void unmangled(int* out) { *out = 5; }
        }
        KERNEL(SUFFIX, 6)
        template <int N> __global__ void t(int* out) { *out = N; }
        #if 0
        __global__ void absent(int* out) {}
        namespace a { __global__ void first(int* out) {} }
        #endif
        __global__ void overloaded(int*) {} __global__ void overloaded(float*) {}
    "#;
    let program =
        uncached(source).header("more.cuh", "__global__ void included(int* out) { *out = 8; }");
    let (program, ctx) = (program.define("SUFFIX", "f32").instantiate("t<7>"), context());
    let names =
        ["first", "local", "hidden", "a::b::first", "unmangled", "made_f32", "t< 7 >", "included"];
    let compiles = compiles_in(|| {
        for (expected, name) in (1..).zip(names) {
            assert_eq!(result_of(&program, &ctx, name), expected, "{name}");
        }
        assert_eq!(result_of(&program, &ctx, "::a::b::unmangled"), 5);
    });
    assert_eq!(compiles, 1);
}

#[test]
fn kernels_that_the_scan_misses_share_one_more_compile() {
    let source = r#"
        #if 0
        #define NAME(x) wrong_##x
        #else
        #define NAME(x) right_##x
        #endif
        extern "C" __global__ void NAME(1)(int* out) { *out = 1; }
        namespace n { __global__ void NAME(2)(int* out) { *out = 2; } }
        template <int N> __global__ void t(int* out) { *out = N; }
        template __global__ void t<3>(int*);
    "#;
    let (program, ctx) = (uncached(source), context());
    let compiles = compiles_in(|| {
        for (expected, name) in (1..).zip(["right_1", "n::right_2", "t<3>"]) {
            assert_eq!(result_of(&program, &ctx, name), expected);
            let error = program.kernel::<(InOut<f32>,)>(&ctx, name).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Signature);
        }
    });
    assert_eq!(compiles, 2);
}

#[test]
fn a_guess_that_does_not_compile_does_not_fail_the_program() {
    let source = "struct Type {};\n#if 0\n__global__ void Type() {}\n#endif
        namespace n { extern \"C\" __global__ void k(int* out) { *out = 1; } }";
    assert_eq!(result_of(&uncached(source), &context(), "n::k"), 1);
}

#[test]
fn a_name_that_picks_no_kernel_says_what_would() {
    let source = "namespace n { __global__ void k() {} } extern \"C\" __global__ void plain() {}
        template <class T> __global__ void t(T) {}
        __global__ void o(int) {} __global__ void o(float) {}";
    let (program, ctx) = (uncached(source), context());
    let list = "Its kernels are: n::k, o, plain, t<...>.";
    for (name, advice) in [
        ("k", list),
        ("n::plain", list),
        ("typo<int>", list),
        ("t", "is a template"),
        ("o", "is overloaded"),
    ] {
        let error = program.kernel::<Dynamic>(&ctx, name).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
        assert_contains(error, advice);
    }
    assert_contains(
        program.kernel::<Dynamic>(&ctx, "t<Typo>").unwrap_err(),
        "\"Typo\" is undefined",
    );
    assert_contains(
        uncached("").kernel::<Dynamic>(&ctx, "k").unwrap_err(),
        "no `__global__` function",
    );
}

#[test]
fn a_refused_launch_names_the_kernel_as_the_source_does() {
    let (program, ctx) = (uncached("namespace a { __global__ void idle() {} }"), context());
    let (idle, stream) = (program.kernel::<()>(&ctx, "a::idle").unwrap(), ctx.stream().unwrap());
    let new = LaunchConfig::new;
    for config in [new(1, 4096), new(-1, 1), new(1, 1).shared_memory(1 << 30)] {
        assert_contains(stream.launch(&idle, config, ()).unwrap_err(), "a::idle");
    }
    assert_contains(idle.resident_blocks(0, 0).unwrap_err(), "a::idle");
}

#[test]
fn a_kernels_symbol_names_it_too() {
    let source = "__device__ int f() { return 7; }
        template <int (*F)()> __global__ void k(int* out) { *out = F(); }";
    let (program, ctx) = (uncached(source).instantiate("k<f>"), context());
    let compiled = program.compile("compute_80").unwrap();
    for name in ["k<f>", compiled.lowered_name("k<f>").unwrap()] {
        assert_eq!(result_of(&program, &ctx, name), 7, "{name}");
    }
}
