//! Random operands amid padding, and their values for `ndarray`.
//!
//! The values are small integers, so that most results are exact in any order of summation.

use std::fmt::Debug;

use cuda_blas::{
    AsMatrix, AsMatrixMut, Complex, Element, F8E4M3, F8E5M2, Layout, Matrix, MatrixMut, Result,
    Triangle, Vector, VectorMut,
};
use cuda_driver::{Buffer, Stream};
use fastrand::Rng;
use half::{bf16, f16};
use ndarray::{Array2, Axis};

use crate::Bench;

pub(crate) type Value = Complex<f64>;
pub(crate) type Values = Array2<Value>;

pub(crate) const NAN: Value = Value::new(f64::NAN, f64::NAN);

pub(crate) trait Number: Element + Debug {
    fn from_value(value: Value) -> Self;
    fn value(self) -> Value;

    fn random(rng: &mut Rng) -> Self {
        Self::from_value(Value::new(rng.i8(-3..=3).into(), rng.i8(-3..=3).into()))
    }

    /// NaN where the type has one, so that reading it spoils a result.
    fn padding() -> Self {
        let nan = Self::from_value(NAN);
        if nan.value().re.is_nan() { nan } else { Self::from_value(99.0.into()) }
    }
}

macro_rules! numbers {
    ($($number:ty: $from:expr, $to:expr;)*) => {$(
        impl Number for $number {
            fn from_value(value: Value) -> Self {
                ($from as fn(Value) -> Self)(value)
            }

            fn value(self) -> Value {
                ($to as fn(Self) -> Value)(self)
            }
        }
    )*};
}

numbers! {
    f32: |v| v.re as f32, |x| f64::from(x).into();
    f64: |v| v.re, |x| x.into();
    Complex<f32>: |v| Complex::new(v.re as f32, v.im as f32),
        |x| Value::new(x.re.into(), x.im.into());
    Complex<f64>: |v| v, |x| x;
    f16: |v| f16::from_f64(v.re), |x| x.to_f64().into();
    bf16: |v| bf16::from_f64(v.re), |x| x.to_f64().into();
    F8E4M3: |v| F8E4M3::from_f32(v.re as f32), |x| f64::from(x.to_f32()).into();
    F8E5M2: |v| F8E5M2::from_f32(v.re as f32), |x| f64::from(x.to_f32()).into();
    i8: |v| v.re as i8, |x| f64::from(x).into();
    i32: |v| v.re as i32, |x| f64::from(x).into();
}

/// How to lay out an operand. What is not fixed here is random.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) count: usize,
    pub(crate) is_row_major: Option<bool>,
    /// Of the offset and of every stride.
    pub(crate) multiple: usize,
}

pub(crate) fn shape(rows: usize, columns: usize) -> Shape {
    Shape { rows, columns, count: 1, is_row_major: None, multiple: 1 }
}

pub(crate) struct Operand<T> {
    buffer: Buffer<T>,
    host: Vec<T>,
    offset: usize,
    pub(crate) layout: Layout,
    /// The index of each element of each matrix.
    places: Vec<Array2<usize>>,
    is_conjugated: bool,
    /// Only a vector is. Its `places` are in the order that it is seen in.
    is_reversed: bool,
}

impl Bench {
    /// A size that is sometimes zero.
    pub(crate) fn size(&mut self) -> usize {
        self.rng.usize(0..=7)
    }

    pub(crate) fn triangle(&mut self) -> Triangle {
        if self.rng.bool() { Triangle::Lower } else { Triangle::Upper }
    }

    /// One that may be reversed.
    pub(crate) fn vector<T: Number>(&mut self, len: usize) -> Result<Operand<T>> {
        let mut vector = self.operand(shape(len, 1))?;
        vector.is_reversed = self.rng.u8(..3) == 0;
        if vector.is_reversed {
            vector.places[0].invert_axis(Axis(0));
        }
        Ok(vector)
    }

    /// A matrix that is only read, and may be seen through a conjugating view.
    pub(crate) fn input<T: Number>(&mut self, shape: Shape) -> Result<Operand<T>> {
        Ok(Operand { is_conjugated: self.rng.bool(), ..self.operand(shape)? })
    }

    pub(crate) fn operand<T: Number>(&mut self, shape: Shape) -> Result<Operand<T>> {
        let (Shape { rows, columns, count, multiple, .. }, rng) = (shape, &mut self.rng);
        let is_row_major = shape.is_row_major.unwrap_or(rng.bool());
        let (line, lines) = if is_row_major { (columns, rows) } else { (rows, columns) };
        let interleaves = rng.bool();
        let mut padded = |len: usize| (len + rng.usize(0..3)).next_multiple_of(multiple);
        let (offset, width) = (padded(0), padded(line));
        let leading = if interleaves { padded(width * count.max(1)) } else { width };
        let stride = if interleaves { width } else { padded(leading * lines) };

        let (dense, steps) = match is_row_major {
            true => (Layout::row_major(rows, columns), (leading, 1)),
            false => (Layout::column_major(rows, columns), (1, leading)),
        };
        let places = (0..count).map(|i| {
            let start = offset + i * stride;
            Array2::from_shape_fn((rows, columns), |(r, c)| start + r * steps.0 + c * steps.1)
        });
        let places: Vec<_> = places.collect();
        let end = places.iter().flatten().max().map_or(offset, |last| last + 1);
        let mut host = vec![T::padding(); end + rng.usize(0..3)];
        places.iter().flatten().for_each(|&place| host[place] = T::random(rng));
        let layout = dense.leading_dimension(leading).batched(count, stride);
        Ok(Operand {
            buffer: self.stream.upload(&host)?,
            host,
            offset,
            layout,
            places,
            is_conjugated: false,
            is_reversed: false,
        })
    }
}

impl<T: Number> Operand<T> {
    pub(crate) fn matrix(&self) -> Result<Matrix<'_, T>> {
        let stored = self.buffer.slice(self.offset..)?.matrix_with(self.layout)?;
        Ok(if self.is_conjugated { stored.h().t() } else { stored })
    }

    pub(crate) fn matrix_mut(&mut self) -> Result<MatrixMut<'_, T>> {
        self.buffer.slice_mut(self.offset..)?.matrix_mut_with(self.layout)
    }

    pub(crate) fn vector(&self) -> Result<Vector<'_, T>> {
        self.matrix()?.column(0).map(|x| if self.is_reversed { x.rev() } else { x })
    }

    pub(crate) fn vector_mut(&mut self) -> Result<VectorMut<'_, T>> {
        let is_reversed = self.is_reversed;
        self.matrix_mut()?.column(0).map(|x| if is_reversed { x.rev() } else { x })
    }

    pub(crate) fn values(&self) -> Values {
        self.item(0)
    }

    /// One matrix of the batch. A single matrix is every item.
    pub(crate) fn item(&self, index: usize) -> Values {
        self.places[index % self.places.len()].mapv(|place| self.seen(self.host[place].value()))
    }

    fn seen(&self, value: Value) -> Value {
        if self.is_conjugated { value.conj() } else { value }
    }

    /// Sets each element from its row, its column and its old value.
    pub(crate) fn rewrite(
        &mut self,
        stream: &Stream,
        element: impl Fn(usize, usize, Value) -> Value,
    ) -> Result<()> {
        for ((r, c), &place) in self.places.iter().flat_map(|places| places.indexed_iter()) {
            self.host[place] =
                T::from_value(self.seen(element(r, c, self.seen(self.host[place].value()))));
        }
        stream.upload_into(&self.host, &mut self.buffer)
    }

    /// Fills what is outside `triangle` with NaN, and gives the symmetric or Hermitian matrix that
    /// is left.
    pub(crate) fn keep_only(
        &mut self,
        stream: &Stream,
        triangle: Triangle,
        is_hermitian: bool,
    ) -> Result<Values> {
        self.rewrite(stream, |r, c, old| if is_in(triangle, r, c) { old } else { NAN })?;
        let half = self.values();
        let mirrored = |(r, c)| match is_hermitian {
            true if r == c => half[(r, c)].re.into(),
            _ if is_in(triangle, r, c) => half[(r, c)],
            true => half[(c, r)].conj(),
            false => half[(c, r)],
        };
        Ok(Array2::from_shape_fn(half.dim(), mirrored))
    }

    #[track_caller]
    pub(crate) fn assert_is(&self, stream: &Stream, expected: Values) {
        self.assert_near(stream, &[expected], 0.0);
    }

    /// Checks each matrix to a relative `tolerance`, and that the padding is untouched.
    #[track_caller]
    pub(crate) fn assert_near(&self, stream: &Stream, expected: &[Values], tolerance: f64) {
        let mut actual = stream.download(&self.buffer).unwrap();
        assert_eq!(expected.len(), self.places.len());
        for (places, expected) in self.places.iter().zip(expected) {
            assert_eq!(places.dim(), expected.dim());
            for (at, &place) in places.indexed_iter() {
                let (got, want) = (actual[place].value(), T::from_value(expected[at]).value());
                let allowed = tolerance * want.l1_norm().max(1.0);
                let is_right = (got - want).l1_norm() <= allowed;
                assert!(is_right, "{got:?} is not {want:?} at {at:?} of {}", self.layout);
                actual[place] = self.host[place];
            }
        }
        let bytes = bytemuck::cast_slice::<T, u8>;
        assert!(bytes(&actual) == bytes(&self.host), "the padding of {} changed", self.layout);
    }
}

pub(crate) fn is_in(triangle: Triangle, row: usize, column: usize) -> bool {
    if triangle == Triangle::Lower { row >= column } else { row <= column }
}

/// `factor * values`, where a factor of zero ignores NaN as BLAS does.
pub(crate) fn scaled(factor: impl Number, values: Values) -> Values {
    let factor = factor.value();
    values.mapv(|value| if factor == Value::ZERO { factor } else { factor * value })
}

/// The transpose, conjugated if asked.
pub(crate) fn mirrored(values: &Values, conjugates: bool) -> Values {
    values.t().mapv(|value| if conjugates { value.conj() } else { value })
}
