//! A correct kernel fails no check, and computes what it does without them.

use cuda_driver::LaunchConfig;

use crate::harness::Arg::{In, InOut, Null, Pointers, Struct, U32};
use crate::harness::{Launch, case, program, ptx_of, zeros};

/// Compiles a kernel `k(a, b, n)` of 4 threads and two buffers of 8 words, as is and for debugging.
fn agrees(items: &str, body: &str) {
    let source = format!(
        "{items}\nextern \"C\" __global__ void k(unsigned* a, unsigned* b, unsigned n) {{ unsigned t = threadIdx.x; {body} }}"
    );
    case(|| {
        for debug in [false, true] {
            let launch = Launch::units(vec![ptx_of(program(&source).debug(debug))])
                .config(LaunchConfig::new(1, 4));
            let before = [(1..9).collect(), (11..19).collect::<Vec<_>>()];
            let after = launch.agree(&[InOut(before[0].clone()), InOut(before[1].clone()), U32(3)]);
            assert_ne!(after[..2], before);
        }
    });
}

#[test]
fn a_pointer_may_leave_its_buffer_while_it_is_not_used() {
    agrees("", "unsigned* p = a - 1000 * n; for (unsigned i = 0; i < n; ++i) p += 1000; p[t] = 0;");
    agrees("", "for (unsigned* p = a + 7 - t; p >= a; p -= 4) *p += b[p - a];");
}

#[test]
fn a_pointer_may_be_chosen_or_swapped() {
    agrees("", "(t & 1 ? a : b)[t] = n;");
    agrees("", "for (unsigned i = 0; i < n; ++i) { a[t] += b[t]; unsigned* c = a; a = b; b = c; }");
    agrees("", "unsigned* all[] = {a, b, a + 4, b + 4}; all[(t + n) % 4][t] = 0;");
    agrees(
        "",
        "__shared__ unsigned s[4]; unsigned own = 1, *p = t == n ? &own : t ? s + t : b; *p = 5; a[t] = *p + own;",
    );
}

#[test]
fn a_pointer_may_pass_through_integers() {
    agrees("", "volatile long long d = b - a; (a + d - (b - a))[t] = 0;");
    agrees("", "*(unsigned*)((size_t)a + ((size_t)(b + t) - (size_t)a)) = 0;");
    agrees("", "((unsigned*)(((size_t)a + 4 * n + 15) / 16 * 16))[t] = (size_t)b % 16;");
    agrees("", "*(unsigned*)__shfl_xor_sync(15, (size_t)((t & 1 ? a : b) + t), 1) = n;");
    agrees("", "__shared__ unsigned* p; if (t == 0) p = b; __syncthreads(); p[t] = 0;");
}

#[test]
fn functions_take_and_give_pointers_and_structs() {
    let items = "struct S { unsigned* p; char c; short h; unsigned at[3]; };
        __device__ __noinline__ S make(unsigned* p, char c, bool b) { return {p, c, b, {1, 2, 3}}; }
        __device__ __noinline__ unsigned* pick(S s, unsigned i) { s.at[i % 3] += s.c + s.h; return s.p + s.at[0]; }
        __device__ __noinline__ void add(unsigned& to, unsigned x) { to += x; }";
    agrees(items, "unsigned x = 0; add(x, *pick(make(b, 1, t & 1), t)); add(a[t], x);");
}

#[test]
fn the_compilers_tables_are_copied() {
    agrees("", "a[t] = 1000 * sin(1e22 * (t + n)) + 2000; b[t] = 1000 * cosf(1e22f * n) + 2000;");
    agrees(
        "",
        "const unsigned primes[] = {2, 3, 5, 7, 11, 13, 17, 19}; a[t] = primes[t + n] + \"some text\"[t];",
    );
}

#[test]
fn variables_are_those_of_the_original_module() {
    let items = "__device__ unsigned counts[4] = {5, 6, 7, 8}; __constant__ unsigned scales[4] = {2, 3, 4, 5};
        __device__ unsigned behind[4] = {1, 1, 2, 3}; __device__ unsigned* pointer = behind;
        __device__ const char* names[] = {\"one\", \"two\"};";
    agrees(items, "counts[t] *= scales[t]; a[t] = counts[t] + pointer[t]++ + names[t & 1][1];");
}

#[test]
fn a_load_that_the_compiler_widened_may_end_past_its_array() {
    case(|| {
        let body = "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%y]; mad.lo.u32 %r0, %r0, %r1, %r2; st.global.u32 [%y], %r0;";
        assert_eq!(
            Launch::ptx("", body).run(&[InOut(vec![2, 3, 4]), U32(0)]).passed()[0],
            [10, 3, 4]
        );
    });
}

#[test]
fn an_early_check_does_not_change_a_register_that_is_still_in_use() {
    case(|| {
        let body = "st.global.u32 [%y], 1; mad.wide.u32 %y, %i, 4, %y; st.global.u32 [%y], 2;";
        assert_eq!(Launch::ptx("", body).run(&[zeros(2), U32(1)]).passed()[0], [1, 2]);
    });
}

#[test]
fn null_and_empty_arguments_may_go_unused() {
    case(|| {
        let source = r#"struct Sizes { unsigned n, step; };
            extern "C" __global__ void k(const unsigned* x, const unsigned* const* rows, unsigned* y, Sizes s) {
                for (unsigned i = 0; i < s.n; i += s.step) y[i] = (x ? x : rows[0])[i] + 1;
            }"#;
        let launch = Launch::cpp(source).beside(vec![In(vec![4, 5])]);
        assert_eq!(
            launch.agree(&[Null, Pointers(vec![4]), zeros(2), Struct(vec![2, 1])])[2],
            [5, 6]
        );
        launch.agree(&[Null, Null, zeros(0), Struct(vec![0, 1])]);
    });
}

#[test]
fn calls_and_variables_are_linked_across_units() {
    case(|| {
        let units = [
            "__device__ unsigned table[2] = {7, 8}; static __device__ __noinline__ unsigned own(unsigned i) { return i + 1; }
             __device__ unsigned look(unsigned i) { return own(table[i]); }",
            r#"extern __device__ unsigned table[2]; __device__ unsigned look(unsigned);
             static __device__ __noinline__ unsigned own(unsigned i) { return i * 100; }
             extern "C" __global__ void k(unsigned* y, unsigned i) { *y = own(look(i)) + table[0]; }"#,
        ];
        let launch = Launch::units(units.map(|it| ptx_of(program(it).relocatable(true))).into());
        assert_eq!(launch.run(&[zeros(1), U32(1)]).passed()[0], [907]);
        assert_eq!(launch.run(&[zeros(1), U32(2)]).bad_access().1, 8);
    });
}

#[test]
fn the_benchmarks_matrix_product_gives_the_same_bytes() {
    case(|| {
        let source = include_str!("../../../benches/kernels/sgemm.cu").replace("sgemm_ragged", "k");
        let matrix = |count: u32| In((0..count).map(|it| (it as f32).to_bits()).collect());
        let arguments = [
            U32(1_f32.to_bits()),
            matrix(5 * 9),
            matrix(9 * 7),
            zeros(5 * 7),
            U32(5),
            U32(7),
            U32(9),
        ];
        let product = Launch::cpp(&source).config(LaunchConfig::new(1, 128)).agree(&arguments);
        assert!(product[3].iter().all(|&it| it != 0));
    });
}

#[test]
fn a_load_that_was_widened_within_a_word_reads_only_what_is_used() {
    case(|| {
        for (ty, size, count) in
            [("short", 2, 7), ("unsigned char", 1, 3), ("signed char", 1, 7), ("char", 1, 15)]
        {
            let source = format!(
                r#"extern "C" __global__ void k(int* y) {{
                    extern __shared__ {ty} values[];
                    values[threadIdx.x] = 3 * threadIdx.x - 5;
                    __syncthreads();
                    int sum = 0;
                    for (int i = 0; i < {count}; i++) sum = 3 * sum + values[i];
                    if (threadIdx.x == 0) *y = sum;
                }}"#
            );
            let launch = |bytes| {
                Launch::cpp(&source).config(LaunchConfig::new(1, count).shared_memory(bytes))
            };
            let expected = launch(16).run_unchecked(&[zeros(1)]);
            assert_eq!(launch(size * count).run(&[zeros(1)]).passed(), expected, "{ty}");
        }
    });
}

#[test]
fn the_used_bytes_of_a_shortened_load_keep_their_values() {
    case(|| {
        let uses = (1..8).map(|bytes| format!("and.b64 %d1, %d0, {};", (1_u64 << (8 * bytes)) - 1));
        let others = [
            "bfe.s64 %d1, %d0, 12, 27;",
            "shr.s64 %d2, %d0, 20; cvt.s16.s64 %r0, %d2; cvt.s64.s16 %d1, %r0;",
            "mov.b64 {%r0, %r1}, %d0; prmt.b32 %r2, %r0, %r1, 0x5D10; cvt.u64.u32 %d1, %r2;",
            "shl.b64 %d2, %d0, 5; not.b64 %d3, %d2; neg.s64 %d4, %d3; and.b64 %d1, %d4, 0xffffff;",
            "mul.lo.s64 %d2, %d0, %d0; and.b64 %d1, %d2, 0xfffff;",
        ];
        for step in uses.chain(others.map(String::from)) {
            let body = format!("ld.global.u64 %d0, [%y]; {step} st.global.u64 [%y+8], %d1;");
            Launch::ptx("", &body).agree(&[InOut(vec![0x8493_a2b1, 0xf8e7_d6c5, 0, 0]), U32(0)]);
        }
    });
}
