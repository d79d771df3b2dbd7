//! Compares two arrays on the device. Downloading a large product would take longer than timing it.

use cuda_safe::driver::{Buffer, Context, In, InOut, Kernel, Stream};
use cuda_safe::nvrtc::Program;
use cuda_safe::sys::cublas::cudaDataType;

use super::Result;
use super::product::Number;

/// In the order of the kernel's `Format`.
const FORMATS: [cudaDataType; 3] =
    [cudaDataType::CUDA_R_32F, cudaDataType::CUDA_R_16F, cudaDataType::CUDA_R_16BF];

type Signature = (In<u8>, In<u8>, usize, i32, f32, InOut<u64>);

pub(super) struct Comparer(Kernel<Signature>);

pub(super) struct Differences {
    pub(super) count: u64,
    pub(super) first_index: usize,
}

impl Comparer {
    pub(super) fn new(context: &Context) -> Result<Self> {
        Ok(Self(Program::new(include_str!("differences.cu")).kernel(context, "differences")?))
    }

    /// The elements that are further apart than `tolerance`, or are NaN, if there are any.
    pub(super) fn differences<T: Number>(
        &self,
        stream: &Stream,
        [got, expected]: [&Buffer<T>; 2],
        tolerance: f32,
    ) -> Result<Option<Differences>> {
        let len = got.len();
        assert_eq!(len, expected.len());
        let format = FORMATS.iter().position(|&it| it == T::RAW);
        let format = format.ok_or("only f32, f16 and bf16 can be compared")? as i32;
        let mut found = stream.upload(&[0, u64::MAX])?;
        let args =
            (got.view().cast()?, expected.view().cast()?, len, format, tolerance, &mut found);
        stream.launch(&self.0, self.0.cover(len)?, args)?;
        let found = stream.download(&found)?;
        Ok((found[0] > 0).then(|| Differences { count: found[0], first_index: found[1] as usize }))
    }
}
