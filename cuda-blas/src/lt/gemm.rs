//! A `gemm` that runs as a plan, because cuBLAS's own GEMM could meet a defect.

use cuda_driver::Enqueue;

use super::parts::{Extra, Parts, bytes, bytes_mut};
use super::problem::{Addend, Bias, Pointers, Preactivation, Problem, Types};
use super::scales::Scaling;
use crate::element::{bits, compute_type};
use crate::scalar::Factor;
use crate::view::Address;
use crate::{Blas, Element, Matrix, MatrixMut, Result};

impl Blas {
    /// The operands have passed the checks of [`gemm`](Self::gemm), and `F` is its type of factor.
    #[cold]
    pub(crate) fn gemm_by_plan<I: Element, O: Element, F: Element>(
        &mut self,
        queue: &impl Enqueue,
        factors: [Factor<'_, F>; 2],
        [a, b]: [Matrix<'_, I>; 2],
        c: MatrixMut<'_, O>,
    ) -> Result<()> {
        self.handle.check_queue(queue)?;
        let (input, output, scalar) = (I::CUDA_DATA_TYPE, O::CUDA_DATA_TYPE, F::CUDA_DATA_TYPE);
        let compute = compute_type(input, false);
        let on_device = factors[0].view().zip(factors[1].view()).map(|(x, y)| [bytes(x), bytes(y)]);
        let problem = Problem {
            types: Types { a: input, b: input, c: output, d: output, scalar, compute },
            a: a.layout(),
            b: b.layout(),
            d: c.layout(),
            conjugates: [a.is_conjugated(), b.is_conjugated()],
            addend: Addend::InPlace,
            bias: Bias::None,
            activation: None,
            preactivation: Preactivation::None,
            has_device_factors: on_device.is_some(),
            scaling: [Scaling::None; 2],
            has_output_scale: false,
            has_amax: false,
            fast_accumulation: false,
        };
        let mut pointers = Pointers {
            a: a.grid.address,
            b: b.grid.address,
            c: Address::NULL,
            d: c.grid.address,
            bias: Address::NULL,
            preactivation: Address::NULL,
            factors: on_device.map_or([Address::NULL; 2], |both| both.map(|x| Address(x.as_raw()))),
            scales: [Address::NULL; 3],
            amax: Address::NULL,
        };
        let plan = self.plans.find(&self.handle, problem, pointers)?;
        plan.check(&self.handle, &problem, &mut pointers)?;
        let parts = Parts {
            pointers,
            scalars: factors.each_ref().map(|factor| factor.on_host().map_or(0, bits)),
            factors: on_device,
            inputs: [bytes(a.owner), bytes(b.owner)],
            c: Extra::NONE,
            bias: Extra::NONE,
            preactivation: Extra::NONE,
            d: bytes_mut(c.owner),
            scales: [None; 3],
            amax: None,
        };
        self.handle.unusual_matmul(queue, plan, parts)
    }
}
