use fastrand::Rng;

use crate::{Source, module};

const ITEMS: &str = r#".file 1 "k.cu", 0, 0
.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
.global .align 1 .b8 $str[4] = {37, 100, 10}; .const .f32 c[2] = {0f3F800000, -1.5e+3};
.weak .global .u64 p = generic(c); .extern .shared .align 16 .b8 d[];
.func (.param .align 8 .b8 out[16]) f(.param .b64 a, .reg .b32 b) {
    .reg .v2 .b64 v; ld.param.b64 v.x, [a]; ld.u64 v.y, [v.x+8]; st.param.v2.b64 [out], v; ret; }
.section .debug_str { L: .b8 1, 2 }"#;

const BODY: &str = r#".local .align 8 .b8 a[16]; .shared .u32 s[64];
.loc 1 2 3, function_name L+1, inlined_at 1 4 5
mov.u32 %r0, %tid.x; and.b32 %r1, %r0, 0x1F; shl.b32 %r1, %r1, 2; mov.u32 %r2, s+4; add.s32 %r2, %r2, %r1;
rem.u32 %r3, %i, 7; mul.wide.s32 %d0, %r3, -4; add.s64 %d1, %y, %d0; cvt.u64.u32 %d6, %r3;
L: .pragma "nounroll"; ld.global.nc.v4.u32 {%r4, %r5, _, %r6}, [%d1+-16]; st.shared.u32 [%r2], %r4;
setp.lt.u32 %p0|%p1, %r5, 010; @!%p0 bra L; T: .branchtargets A, B; brx.idx %i, T;
A: { .param .b64 x; .param .align 8 .b8 r[16]; st.param.b64 [x], %y; @%p1 call (r), f, (x, 3); ld.param.b64 %d2, [r+8]; }
B: atom.cas.b32 %r7, [%d2], 1, 2; cp.async.ca.shared.global [d], [p], 8, %i; ld.const.f32 %r8, [c+2*2];
ldmatrix.sync.aligned.m8n8.x1.b16 {%r7}, [%d2]; mbarrier.init.shared.b64 [s], 1;
wmma.store.d.sync.aligned.row.m16n16k16.f16 [%y], {%r0, %r1, %r2, %r3}, %i;
cvta.global.u64 %d3, $str; cvta.local.u64 %d4, a; call (%r0), vprintf, (%d3, %d4);
call __assertfail, (%d3, %d3, 4, %d3, 1);"#;

const ODD: &[&str] = &[
    "0",
    "-1",
    "64",
    "2147483647",
    "9223372036854775807",
    "18446744073709551615",
    "1099511627776",
    "é",
    "\"",
    "/*",
    "//",
    "\\",
    "\0",
    "{",
    "}",
    ".",
    ".b128",
    ".pred",
    ".v8",
    ".u8",
    ".param",
    "1e",
    "0f",
    "_",
    "m0n0k0",
];

/// Cuts before each character that cannot go on a name.
fn tokens(text: &str) -> Vec<&str> {
    let is_inner = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    let bytes = text.as_bytes();
    let goes_on = |at: usize| {
        is_inner(bytes[at]) && (is_inner(bytes[at - 1]) || b".%$".contains(&bytes[at - 1]))
    };
    let cuts: Vec<_> =
        (0..=text.len()).filter(|&at| at == 0 || at == text.len() || !goes_on(at)).collect();
    cuts.windows(2).map(|pair| &text[pair[0]..pair[1]]).collect()
}

#[test]
fn damaged_text_is_refused_or_accepted_the_same_way_twice_and_never_panics() {
    let text = module(ITEMS, BODY);
    let rounds = std::env::var("CHECKS_SEEDS").map_or(3000, |count| count.parse().unwrap());
    let (original, mut accepted) = (tokens(&text), 0);
    for seed in 0..rounds {
        let (mut rng, mut tokens) = (Rng::with_seed(seed), original.clone());
        for _ in 0..seed % 4 {
            let (at, other) = (rng.usize(..tokens.len()), rng.usize(..original.len()));
            let class = |token: &str| {
                token.bytes().next().map(|first| if first.is_ascii_digit() { b'0' } else { first })
            };
            let mut alike = original[other..].iter().chain(&original).chain(ODD);
            match rng.u8(..8) {
                0 => tokens[at] = "",
                1 => tokens.insert(at, original[other]),
                2 | 3 => tokens[at] = ODD[rng.usize(..ODD.len())],
                4 if seed % 16 == 1 => tokens.truncate(at + 1),
                _ => tokens[at] = alike.find(|it| class(it) == class(tokens[at])).unwrap_or(&""),
            }
        }
        if seed > 0 && tokens == original {
            continue;
        }
        let run = || {
            let source = Source::new(vec![tokens.concat()]);
            (
                source.has_variables(),
                source.instrument("k", &[true, false], None).map_err(|error| error.to_string()),
            )
        };
        let (has_variables, result) = run();
        assert!(seed > 0 || result.is_ok(), "{result:?}");
        if let Ok(checked) = &result {
            accepted += 1;
            assert!(
                has_variables
                    && !checked.ptx.replace("\"nounroll\"", "").contains(['"', '/', '\\']),
                "seed {seed}"
            );
            assert_eq!(run().1, result, "seed {seed}");
        }
    }
    assert!(accepted > rounds / 50, "only {accepted} were accepted");
}
