//! The instructions, modifiers and special registers that the pass knows. It refuses all others.

use crate::base::Result;
use crate::checks::refusal::refuse;
use crate::checks::tree::{Instruction, Space, type_bytes, vector_length};

/// Those that touch no memory, and go on to the next instruction.
const COMPUTING: &str = "abs activemask add addc and bar barrier bfe bfi bfind bmsk brev clz cnot \
    copysign cos createpolicy cvt div dp2a dp4a elect ex2 fence fma fns lg2 lop3 mad mad24 madc match \
    max membar min mma mov movmatrix mul mul24 nanosleep neg not or pmevent popc prmt rcp redux rem \
    rsqrt sad selp set setp shf shfl shl shr sin slct sqrt sub subc szext tanh testp vote xor \
    vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 \
    vmin4 vset vset2 vset4 vshl vshr vsub vsub2 vsub4";

/// Their modifiers, besides the types of memory and the shapes of matrices.
const COMPUTING_MODIFIERS: &str = "pred b1 s2 u2 s4 u4 s16x2 u16x2 f32x2 tf32 e4m3 e5m2 e3m2 e2m3 \
    e2m1 e4m3x2 e5m2x2 e3m2x2 e2m3x2 e2m1x2 ue8m0x2 v2 v4 rn rna rz rm rp rs rni rzi rmi rpi ftz sat \
    satfinite relu approx full lo hi wide cc NaN xorsign abs oob pack shiftamt clamp wrap l r f4e b4e \
    rc8 ecl ecr rc16 eq ne lt le gt ge ls hs equ neu ltu leu gtu geu num nan and or xor add min max \
    popc finite infinite number notanumber normal subnormal sync aligned arrive wait red warp up down \
    bfly idx all any uni ballot cta cluster gpu gl sys sc acq_rel acquire release relaxed proxy alias \
    async global shared::cta mbarrier_init row col trans sp sp::ordered_metadata kind::f8f6f4 po shr7 \
    shr15 mask fractional L2::evict_first L2::evict_last L2::evict_normal L2::evict_unchanged";

const ORDERS: &str = "weak volatile relaxed acquire release acq_rel cta cluster gpu sys";

pub(in crate::checks) const CACHE_HINTS: &str = "nc ca cg cs lu cv wb wt L1::evict_normal \
    L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate L2::evict_normal \
    L2::evict_first L2::evict_last L2::cache_hint L2::64B L2::128B L2::256B";

const SPECIAL_VECTORS: &str =
    "%tid %ntid %ctaid %nctaid %clusterid %nclusterid %cluster_ctaid %cluster_nctaid";

const SPECIAL_SCALARS: &str = "%laneid %warpid %nwarpid %smid %nsmid %gridid %lanemask_eq \
    %lanemask_le %lanemask_lt %lanemask_ge %lanemask_gt %clock %clock_hi %clock64 %globaltimer \
    %globaltimer_lo %globaltimer_hi %dynamic_smem_size %total_smem_size %aggr_smem_size \
    %cluster_ctarank %cluster_nctarank %is_explicit_cluster %envreg1 %envreg2";

/// What a user would call some of the words that are refused.
const FEATURES: &[(&str, &str)] = &[
    ("bulk tensormap", "TMA"),
    ("mapa getctarank shared::cluster", "the shared memory of a cluster"),
    ("tex tld4 txq suld sust sured suq istypep", "a texture or a surface"),
    ("alloca stacksave stackrestore", "a stack that grows at run time"),
    ("griddepcontrol", "programmatic dependent launch"),
    ("wgmma tcgen05", "a matrix product that finds its operands through descriptors"),
];

pub(in crate::checks) fn is_among(word: &str, list: &str) -> bool {
    let is_edge = |byte: Option<&u8>| byte.is_none_or(|&byte| byte == b' ');
    let stands_alone = |at: usize| {
        is_edge(list.as_bytes()[..at].last()) && is_edge(list.as_bytes().get(at + word.len()))
    };
    !word.is_empty() && list.match_indices(word).any(|(at, _)| stands_alone(at))
}

/// `component` is such as `.x`, or empty.
pub(super) fn is_special(name: &str, component: &str) -> bool {
    match component {
        "" => is_among(name, SPECIAL_SCALARS),
        _ => is_among(name, SPECIAL_VECTORS) && is_among(component, ".x .y .z"),
    }
}

/// The `m`, `n` and `k` of a shape such as `m16n8k16`. `k` is 0 if it has none.
pub(in crate::checks) fn shape(word: &str) -> Option<[u64; 3]> {
    let (m, rest) = word.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k').unwrap_or((rest, "0"));
    let number = |digits: &str| digits.parse::<u16>().ok().map(u64::from);
    Some([number(m)?, number(n)?, number(k)?])
}

/// Refuses an unknown opcode or modifier. Lowering looks at the operands.
pub(super) fn check(instruction: &Instruction<'_>) -> Result<()> {
    let all = |known: &dyn Fn(&str) -> bool| instruction.modifiers.iter().all(|word| known(word));
    let is_type = |word: &str| type_bytes(word).is_some();
    let is_space = |word: &str| Space::named(word).is_some();
    let is_shared = |word: &str| Space::named(word) == Some(Space::Shared);
    let is_of_access = |word: &str| {
        is_type(word)
            || is_space(word)
            || vector_length(word).is_some()
            || is_among(word, ORDERS)
            || is_among(word, CACHE_HINTS)
    };
    let is_known = match instruction.opcode {
        "ld" | "ldu" | "st" => all(&is_of_access),
        "atom" | "red" => all(&|word| {
            is_of_access(word) || is_among(word, "and or xor cas exch add inc dec min max noftz")
        }),
        "cvta" => all(&|word| is_space(word) || is_among(word, "to u32 u64")),
        // Constant variables are read through their global addresses, so the answer would change.
        "isspacep" => all(&|word| is_space(word) && word != "const"),
        "cp" => all(&|word| {
            is_shared(word)
                || is_among(word, CACHE_HINTS)
                || is_among(word, "async global commit_group wait_group wait_all")
                || is_among(word, "mbarrier arrive noinc b64")
        }),
        "mbarrier" => all(&|word| {
            is_shared(word)
                || is_among(word, ORDERS)
                || is_among(word, "init inval arrive arrive_drop noComplete expect_tx complete_tx")
                || is_among(word, "test_wait try_wait parity pending_count b64")
        }),
        "ldmatrix" | "stmatrix" => {
            all(&|word| is_shared(word) || is_among(word, "sync aligned m8n8 x1 x2 x4 trans b16"))
        }
        "wmma" => all(&|word| {
            is_type(word)
                || is_shared(word)
                || shape(word).is_some()
                || is_among(word, "load store mma a b c d sync aligned row col global")
                || is_among(word, "tf32 s4 u4 b1 satfinite xor and popc rn rz rm rp")
        }),
        "bra" | "brx" | "call" | "ret" | "exit" | "trap" => all(&|word| is_among(word, "uni idx")),
        // These are dropped.
        "prefetch" | "prefetchu" => true,
        opcode => {
            is_among(opcode, COMPUTING)
                && all(&|it| {
                    is_type(it) || is_among(it, COMPUTING_MODIFIERS) || shape(it).is_some()
                })
        }
    };
    if is_known {
        return Ok(());
    }
    let words = || instruction.modifiers.iter().chain([&instruction.opcode]);
    let feature = FEATURES.iter().find(|(list, _)| words().any(|word| is_among(word, list)));
    let feature = feature.map(|(_, name)| format!(" ({name})")).unwrap_or_default();
    let what = format!("the instruction `{:.200}`{feature}", instruction.name());
    Err(refuse(what, instruction.place))
}
