//! GEMMs that find their matrices through arrays of addresses on the device.

#![allow(clippy::too_many_arguments, reason = "the C signatures")]

use std::ffi::c_int;

use cuda_sys::cublas::{
    cublasComputeType_t as Compute, cublasGemmAlgo_t, cublasOperation_t as Operation,
    cudaDataType as Type,
};

use super::defects::Input;
use super::gemm::{fast_rounding, formats};
use super::handle::{Handle, Scalar};
use super::matrix::{Array, Computed, Matrix, Operand, Term};
use super::number::{Format, Number};
use crate::ViolationKind;
use crate::driver::{Id, State};
use crate::engine::access::Access;
use crate::engine::clock::Stamp;
use crate::engine::work::Crash;
use crate::ffi::argument::{FromRaw, Pointer, array};
use crate::ffi::outcome::Outcome;

/// Products of one shape. The addresses of its matrices are filled in for each as it runs.
struct Group {
    inputs: [Operand; 2],
    output: Matrix,
    factors: [Scalar; 2],
    count: i64,
    /// What each address must be a multiple of. cuBLAS cannot check that, so the device faults.
    alignment: u64,
    /// What a defect multiplies its products by.
    spoiler: Number,
}

/// What all the groups of a call share.
#[derive(Clone, Copy)]
struct Call {
    handle: Handle,
    /// Of the addresses of A, of B and of C.
    arrays: [Pointer; 3],
    /// Of the inputs, the output and the scalars.
    formats: [Format; 3],
    compute: Compute,
}

impl Call {
    fn group(
        self,
        state: &mut State,
        [op_a, op_b]: [Operation; 2],
        [m, n, k, lda, ldb, ldc, count]: [i64; 7],
        factors: [Pointer; 2],
    ) -> Outcome<Group> {
        let [input, output, _] =
            self.formats.map(|format| Array { pointer: self.arrays[0], format });
        let inputs =
            [input.operand(state, op_a, [m, k], lda)?, input.operand(state, op_b, [k, n], ldb)?];
        let output = output.matrix(state, [m, n], ldc)?;
        state.rule(count >= 0, "no count is negative")?;
        state.limit(
            input.format != Format::I8 || (lda | ldb) % 4 == 0,
            "i8 leading dimensions are multiples of 4",
        )?;
        let [alpha, beta] = factors
            .map(|pointer| self.handle.scalar(state, Array { pointer, format: self.formats[2] }));
        let matrices = [(inputs[0].stored, lda), (inputs[1].stored, ldb), (output, ldc)]
            .map(|(matrix, leading)| Input::of(matrix, leading, 0));
        let spoiler = state.plain_spoiler(k, count, matrices)?;
        // The manual asks for less where k is odd, but 13.1's grouped kernels for 16 bits all load
        // 16 bytes at a time.
        let is_fast = input.format.size() == 2 || fast_rounding(self.compute).is_some();
        let alignment = if is_fast { 16 } else { 1 };
        Ok(Group { inputs, output, factors: [alpha?, beta?], count, alignment, spoiler })
    }

    fn submit(self, state: &mut State, groups: Vec<Group>) -> Outcome<Option<Stamp>> {
        let (arrays, rounding) = (self.arrays.map(Pointer::address), fast_rounding(self.compute));
        self.handle.submit_stamped(state, move |access| {
            let products = groups.iter().flat_map(|group| (0..group.count).map(move |_| group));
            for (index, group) in (0..).zip(products) {
                let Group { inputs: [mut a, mut b], mut output, factors: [alpha, beta], .. } =
                    *group;
                for (matrix, array) in
                    [&mut a.stored, &mut b.stored, &mut output].into_iter().zip(arrays)
                {
                    matrix.address = address_at(access, array + 8 * index, group.alignment)?;
                }
                let (alpha, beta) = (group.spoiler * alpha.get(access)?, beta.get(access)?);
                let product =
                    Term::new(alpha, || b.read(access).and_then(|b| a.times(access, b, rounding)))?;
                output.update(access, &product, beta)?;
            }
            Ok(())
        })
    }
}

fn address_at(access: &mut Access<'_>, place: u64, alignment: u64) -> Computed<u64> {
    let address = u64::from_le_bytes(access.read(place, 8)?.as_chunks().0[0]);
    if !address.is_multiple_of(alignment) {
        let message = format!("the matrix at {address:#x} must be aligned to {alignment} bytes");
        return Err(Crash::new(ViolationKind::Misaligned, message));
    }
    Ok(address)
}

#[rustfmt::skip]
pub(super) fn batched(
    state: &mut State, id: Id, op_a: Operation, op_b: Operation, m: i64, n: i64, k: i64, alpha: Pointer,
    a: Pointer, type_a: Type, lda: i64, b: Pointer, type_b: Type, ldb: i64, beta: Pointer,
    c: Pointer, type_c: Type, ldc: i64, count: i64, compute: Compute, _algorithm: cublasGemmAlgo_t,
) -> Outcome {
    let (handle, formats) = (state.blas_handle(id)?, formats(state, [type_a, type_b, type_c], compute)?);
    let call = Call { handle, arrays: [a, b, c], formats, compute };
    let group = call.group(state, [op_a, op_b], [m, n, k, lda, ldb, ldc, count], [alpha, beta])?;
    let factors = group.factors;
    let stamp = call.submit(state, vec![group])?;
    state.check_early_read(stamp, factors);
    Ok(())
}

#[rustfmt::skip]
pub(super) unsafe fn grouped(
    state: &mut State, id: Id, op_a: *const Operation, op_b: *const Operation, m: *const c_int, n: *const c_int,
    k: *const c_int, alpha: Pointer, a: Pointer, type_a: Type, lda: *const c_int, b: Pointer, type_b: Type,
    ldb: *const c_int, beta: Pointer, c: Pointer, type_c: Type, ldc: *const c_int, len: c_int, counts: *const c_int,
    compute: Compute,
) -> Outcome {
    let (handle, formats) = (state.blas_handle(id)?, formats(state, [type_a, type_b, type_c], compute)?);
    let ([input, output, scale], call) = (formats, Call { handle, arrays: [a, b, c], formats, compute });
    state.limit(!handle.uses_device_scalars(), "the pointer mode is HOST")?;
    let is_listed = input == output && !input.is_complex() && scale != Format::F16;
    state.limit(is_listed, "the inputs and the outputs have one real type, and sums are not in f16")?;
    state.rule(len >= 0, "the number of groups is not negative")?;
    let mut groups = Vec::new();
    for index in 0..len as usize {
        let mut sizes = [0; 7];
        // SAFETY: each of the caller's arrays has an entry for each group.
        let (ops, factors) = unsafe {
            for (size, list) in sizes.iter_mut().zip([m, n, k, lda, ldb, ldc, counts]) {
                *size = array(list, len as usize)?[index].into();
            }
            let entry = |list: Pointer| std::ptr::with_exposed_provenance::<u8>(list.address() as usize + index * scale.size());
            let ops = [array(op_a, len as usize)?[index], array(op_b, len as usize)?[index]];
            (ops, [alpha, beta].map(|list| Pointer::from_raw(entry(list))))
        };
        let group = call.group(state, ops, sizes, factors)?;
        groups.push(Group { spoiler: group.spoiler * state.grouped_spoiler(), ..group });
    }
    if call.submit(state, groups)?.is_none() {
        // NVIDIA does not say that a graph keeps a copy of them.
        state.report(ViolationKind::UseAfterFree, "a replay may read the host's arrays of shapes again");
    }
    Ok(())
}
