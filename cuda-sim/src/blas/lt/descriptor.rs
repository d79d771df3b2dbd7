//! Matmul descriptors, matrix layouts and preferences. Each is a table of attributes.

use std::collections::BTreeMap;
use std::ffi::c_void;

use cuda_sys::cublas::{cublasComputeType_t, cudaDataType};
use cuda_sys::cublaslt::{
    cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t as Matmul, cublasLtMatmulPreference_t,
    cublasLtMatmulPreferenceAttributes_t as Preference, cublasLtMatrixLayout_t,
    cublasLtMatrixLayoutAttribute_t as Layout,
};

use crate::Resource;
use crate::driver::{Id, State};
use crate::ffi::argument::{Out, array};
use crate::ffi::outcome::Outcome;

/// The bias type that means "as the other types imply".
pub(super) const IMPLIED: u64 = u32::MAX as u64;

/// `CUBLASLT_MATMUL_PREF_POINTER_MODE_MASK`, which only cuBLAS 11 has.
pub(super) const POINTER_MODES: Preference = Preference(10);

/// The attributes of one kind of descriptor.
pub(crate) trait Attribute: Copy + 'static {
    const KIND: &str;
    /// Those that are modelled, each with its size and default.
    const TABLE: &[(Self, usize, u64)];

    fn number(self) -> u32;
}

impl Attribute for Matmul {
    const KIND: &str = "matmul descriptor";
    const TABLE: &[(Self, usize, u64)] = &[
        (Self::CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, 4, 0),
        (Self::CUBLASLT_MATMUL_DESC_SCALE_TYPE, 4, 0),
        (Self::CUBLASLT_MATMUL_DESC_POINTER_MODE, 4, 0),
        (Self::CUBLASLT_MATMUL_DESC_TRANSA, 4, 0),
        (Self::CUBLASLT_MATMUL_DESC_TRANSB, 4, 0),
        (Self::CUBLASLT_MATMUL_DESC_TRANSC, 4, 0),
        (Self::CUBLASLT_MATMUL_DESC_EPILOGUE, 4, 1),
        (Self::CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8, 0),
        (Self::CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, 8, 0),
        (Self::CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, 8, 0),
        (Self::CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, 8, 0),
        (Self::CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE, 8, 0),
        (Self::CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, 4, 0),
        (Self::CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, 8, 0),
        (Self::CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, 8, 0),
        (Self::CUBLASLT_MATMUL_DESC_D_SCALE_POINTER, 8, 0),
        (Self::CUBLASLT_MATMUL_DESC_AMAX_D_POINTER, 8, 0),
        (Self::CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1, 0),
        (Self::CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, 4, IMPLIED),
        (Self::CUBLASLT_MATMUL_DESC_A_SCALE_MODE, 4, 0),
        (Self::CUBLASLT_MATMUL_DESC_B_SCALE_MODE, 4, 0),
    ];

    fn number(self) -> u32 {
        self.0
    }
}

impl Attribute for Layout {
    const KIND: &str = "matrix layout";
    const TABLE: &[(Self, usize, u64)] = &[
        (Self::CUBLASLT_MATRIX_LAYOUT_TYPE, 4, 0),
        (Self::CUBLASLT_MATRIX_LAYOUT_ORDER, 4, 0),
        (Self::CUBLASLT_MATRIX_LAYOUT_ROWS, 8, 0),
        (Self::CUBLASLT_MATRIX_LAYOUT_COLS, 8, 0),
        (Self::CUBLASLT_MATRIX_LAYOUT_LD, 8, 0),
        (Self::CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 4, 1),
        (Self::CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 8, 0),
    ];

    fn number(self) -> u32 {
        self.0
    }
}

impl Attribute for Preference {
    const KIND: &str = "matmul preference";
    const TABLE: &[(Self, usize, u64)] = &[
        (Self::CUBLASLT_MATMUL_PREF_SEARCH_MODE, 4, 0),
        (Self::CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 8, 0),
        (Self::CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, 4, 7),
        (Self::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 4, 256),
        (Self::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 4, 256),
        (Self::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 4, 256),
        (Self::CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 4, 256),
        (POINTER_MODES, 4, 3),
    ];

    fn number(self) -> u32 {
        self.0
    }
}

#[derive(Clone)]
pub(crate) struct Descriptor {
    kind: &'static str,
    values: BTreeMap<u32, u64>,
}

impl Descriptor {
    pub(super) fn get(&self, attribute: impl Attribute) -> u64 {
        self.values[&attribute.number()]
    }
}

pub(super) fn find<A: Attribute>(state: &mut State, id: Id) -> Outcome<Descriptor> {
    let found =
        state.blas().descriptors.get(&id).filter(|descriptor| descriptor.kind == A::KIND).cloned();
    found.ok_or_else(|| state.invalid_handle(A::KIND, id))
}

fn create<A: Attribute, T>(state: &mut State, out: Out<*mut T>, given: &[(A, u64)]) -> Outcome {
    out.check()?;
    let defaults = A::TABLE.iter().map(|&(attribute, _, default)| (attribute, default));
    let values =
        defaults.chain(given.iter().copied()).map(|(attribute, value)| (attribute.number(), value));
    let id = state.create(Resource::BlasDescriptor);
    state.blas().descriptors.insert(id, Descriptor { kind: A::KIND, values: values.collect() });
    out.set_handle(id)
}

pub(crate) fn create_matmul(
    state: &mut State,
    out: Out<cublasLtMatmulDesc_t>,
    compute: cublasComputeType_t,
    scale: cudaDataType,
) -> Outcome {
    if state.config.cublas().0 < 11 {
        return Err(state.unimplemented("this call as cuBLAS 10 declares it, with no scale type"));
    }
    let given = [
        (Matmul::CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, compute.0.into()),
        (Matmul::CUBLASLT_MATMUL_DESC_SCALE_TYPE, scale.0.into()),
    ];
    create(state, out, &given)
}

pub(crate) fn create_layout(
    state: &mut State,
    out: Out<cublasLtMatrixLayout_t>,
    data_type: cudaDataType,
    rows: u64,
    columns: u64,
    leading: i64,
) -> Outcome {
    let given = [
        (Layout::CUBLASLT_MATRIX_LAYOUT_TYPE, data_type.0.into()),
        (Layout::CUBLASLT_MATRIX_LAYOUT_ROWS, rows),
        (Layout::CUBLASLT_MATRIX_LAYOUT_COLS, columns),
        (Layout::CUBLASLT_MATRIX_LAYOUT_LD, leading as u64),
    ];
    create(state, out, &given)
}

pub(crate) fn create_preference(
    state: &mut State,
    out: Out<cublasLtMatmulPreference_t>,
) -> Outcome {
    create::<Preference, _>(state, out, &[])
}

pub(crate) fn destroy<A: Attribute>(state: &mut State, id: Id) -> Outcome {
    find::<A>(state, id)?;
    state.blas().descriptors.remove(&id);
    state.ledger.remove(Resource::BlasDescriptor);
    Ok(())
}

pub(crate) unsafe fn set<A: Attribute>(
    state: &mut State,
    id: Id,
    attribute: A,
    value: *const c_void,
    len: usize,
) -> Outcome {
    let (mut descriptor, number) = (find::<A>(state, id)?, attribute.number());
    let Some(&(_, size, _)) = A::TABLE.iter().find(|(known, ..)| known.number() == number) else {
        return Err(state.unimplemented(format_args!("attribute {number} of a {}", A::KIND)));
    };
    let came_with_fp8 =
        A::KIND == Matmul::KIND && number >= Matmul::CUBLASLT_MATMUL_DESC_A_SCALE_POINTER.0;
    let came_with_12_8 =
        A::KIND == Matmul::KIND && number >= Matmul::CUBLASLT_MATMUL_DESC_A_SCALE_MODE.0;
    let went_with_11 = A::KIND == Preference::KIND && number == POINTER_MODES.0;
    state.rule(
        (!came_with_fp8 || state.config.has_fp8_blas())
            && (!came_with_12_8 || state.config.cublas() >= (12, 8))
            && (!went_with_11 || state.config.cublas().0 < 12),
        "the attribute exists in this version",
    )?;
    state.rule(len == size, "the size given is the attribute's own")?;
    let mut bytes = [0; 8];
    // SAFETY: the caller gave the value's size.
    bytes[..size].copy_from_slice(unsafe { array(value.cast(), len) }?);
    descriptor.values.insert(number, u64::from_le_bytes(bytes));
    state.blas().descriptors.insert(id, descriptor);
    Ok(())
}
