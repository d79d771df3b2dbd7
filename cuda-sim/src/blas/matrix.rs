//! Operands in device memory. Only the bytes of elements are touched.

use std::ops::Range;

use cuda_sys::cublas::{cublasDiagType_t, cublasFillMode_t, cublasOperation_t};

use super::dense::{Dense, add_multiple, dot};
use super::number::{Element, Format, Number, ONE, Rounding, ZERO, real};
use crate::ViolationKind;
use crate::driver::State;
use crate::engine::access::Access;
use crate::engine::work::Crash;
use crate::ffi::argument::{FromRaw, Pointer};
use crate::ffi::outcome::Outcome;

pub(super) type Computed<T = ()> = Result<T, Crash>;

/// A typed pointer argument.
#[derive(Clone, Copy)]
pub(super) struct Array {
    pub(super) pointer: Pointer,
    pub(super) format: Format,
}

impl<T: Element> FromRaw<*const T> for Array {
    unsafe fn from_raw(raw: *const T) -> Self {
        // SAFETY: the caller vouches for it.
        Self { pointer: unsafe { Pointer::from_raw(raw) }, format: T::FORMAT }
    }
}

impl<T: Element> FromRaw<*mut T> for Array {
    unsafe fn from_raw(raw: *mut T) -> Self {
        // SAFETY: the caller vouches for it.
        unsafe { Self::from_raw(raw.cast_const()) }
    }
}

impl Array {
    /// A negative increment runs backwards from the far end.
    pub(super) fn vector(self, len: i64, increment: i64) -> Matrix {
        let start = if increment < 0 { (1 - len.max(1)).wrapping_mul(increment) } else { 0 };
        Matrix::new(self.pointer.address(), self.format, [len.max(0), 1], [increment, 0])
            .offset(start)
    }

    pub(super) fn matrix(
        self,
        state: &State,
        [rows, columns]: [i64; 2],
        leading: i64,
    ) -> Outcome<Matrix> {
        state.rule(rows >= 0 && columns >= 0, "no dimension is negative")?;
        state.rule(
            leading >= rows.max(1),
            "each leading dimension is at least 1 and covers its matrix's rows",
        )?;
        Ok(Matrix::new(self.pointer.address(), self.format, [rows, columns], [1, leading]))
    }

    /// A matrix that has the given shape once `op` is applied.
    pub(super) fn operand(
        self,
        state: &State,
        op: cublasOperation_t,
        shape: [i64; 2],
        leading: i64,
    ) -> Outcome<Operand> {
        let op = Op::new(state, op)?;
        Ok(Operand { stored: self.matrix(state, op.shape(shape), leading)?, op })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Op {
    Plain,
    Transpose,
    Adjoint,
}

impl Op {
    pub(super) fn new(state: &State, op: cublasOperation_t) -> Outcome<Self> {
        state.rule(op.0 <= cublasOperation_t::CUBLAS_OP_C.0, "each operation is N, T or C")?;
        Ok([Self::Plain, Self::Transpose, Self::Adjoint][op.0 as usize])
    }

    pub(super) fn shape<T>(self, [rows, columns]: [T; 2]) -> [T; 2] {
        if self == Self::Plain { [rows, columns] } else { [columns, rows] }
    }
}

/// The elements of a matrix that a routine uses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    All,
    Triangle { upper: bool, diagonal: bool },
}

impl Part {
    pub(super) fn triangle(
        state: &State,
        fill: cublasFillMode_t,
        diagonal: cublasDiagType_t,
    ) -> Outcome<Self> {
        let upper = fill == cublasFillMode_t::CUBLAS_FILL_MODE_UPPER;
        state.rule(
            upper || fill == cublasFillMode_t::CUBLAS_FILL_MODE_LOWER,
            "the fill mode is upper or lower",
        )?;
        state.rule(
            diagonal.0 <= cublasDiagType_t::CUBLAS_DIAG_UNIT.0,
            "the diagonal is unit or non-unit",
        )?;
        Ok(Self::Triangle { upper, diagonal: diagonal == cublasDiagType_t::CUBLAS_DIAG_NON_UNIT })
    }

    pub(super) fn half(state: &State, fill: cublasFillMode_t) -> Outcome<Self> {
        Self::triangle(state, fill, cublasDiagType_t::CUBLAS_DIAG_NON_UNIT)
    }

    pub(super) fn is_upper(self) -> bool {
        matches!(self, Self::Triangle { upper: true, .. })
    }

    fn rows(self, column: usize, rows: usize) -> Range<usize> {
        match self {
            Self::All => 0..rows,
            Self::Triangle { upper: true, diagonal } => 0..column + usize::from(diagonal),
            Self::Triangle { upper: false, diagonal } => column + usize::from(!diagonal)..rows,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub(super) address: u64,
    pub(super) format: Format,
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// In elements, from one row and from one column to the next.
    steps: [i64; 2],
    part: Part,
}

impl Matrix {
    pub(super) fn new(
        address: u64,
        format: Format,
        [rows, columns]: [i64; 2],
        steps: [i64; 2],
    ) -> Self {
        Self {
            address,
            format,
            rows: rows as usize,
            columns: columns as usize,
            steps,
            part: Part::All,
        }
    }

    pub(super) fn scalar(address: u64, format: Format) -> Self {
        Self::new(address, format, [1, 1], [1, 1])
    }

    pub(super) fn only(self, part: Part) -> Self {
        Self { part, ..self }
    }

    pub(super) fn offset(self, elements: i64) -> Self {
        let bytes = elements.wrapping_mul(self.format.size() as i64);
        Self { address: self.address.wrapping_add_signed(bytes), ..self }
    }

    /// Its columns times the distance between them.
    pub(super) fn pitched_len(self) -> i64 {
        self.steps[1].saturating_mul(self.columns as i64)
    }

    pub(super) fn is_empty(self) -> bool {
        self.rows == 0 || self.columns == 0
    }

    /// The used part of a column, as runs of adjacent elements: first row, address and bytes.
    fn runs(self, column: usize) -> Computed<impl Iterator<Item = (usize, u64, usize)>> {
        let size = self.format.size();
        if !self.address.is_multiple_of(size as u64) {
            let message =
                format!("the operand at {:#x} is not aligned to {size} bytes", self.address);
            return Err(Crash::new(ViolationKind::Misaligned, message));
        }
        let rows = self.part.rows(column, self.rows);
        let run = if self.steps[0] == 1 { rows.len().max(1) } else { 1 };
        let top = self.offset(self.steps[1].wrapping_mul(column as i64));
        let start = move |row: usize| top.offset(self.steps[0].wrapping_mul(row as i64)).address;
        Ok(rows.step_by(run).map(move |row| (row, start(row), run.saturating_mul(size))))
    }

    /// Appends a column, with zeros outside the used part.
    fn read_column(
        self,
        access: &mut Access<'_>,
        column: usize,
        out: &mut Vec<Number>,
    ) -> Computed {
        let top = out.len();
        for (row, address, len) in self.runs(column)? {
            out.resize(top + row, ZERO);
            self.format.decode(access.read(address, len)?, out);
        }
        out.resize(top + self.rows, ZERO);
        Ok(())
    }

    pub(super) fn read(self, access: &mut Access<'_>) -> Computed<Dense> {
        let mut dense = Dense { rows: self.rows, columns: self.columns, values: Vec::new() };
        (0..self.columns)
            .try_for_each(|column| self.read_column(access, column, &mut dense.values))?;
        if let Part::Triangle { diagonal: false, .. } = self.part {
            (0..self.rows).for_each(|index| dense[[index, index]] = ONE);
        }
        Ok(dense)
    }

    /// Reads one triangle, and mirrors it. A Hermitian matrix's diagonal is taken to be real.
    pub(super) fn read_mirrored(
        self,
        access: &mut Access<'_>,
        is_hermitian: bool,
    ) -> Computed<Dense> {
        let half = self.read(access)?;
        Ok(Dense::from_fn([self.rows, self.columns], |[i, j]| match is_hermitian {
            true if i == j => real(half[[i, j]].re),
            _ if (i <= j) == self.part.is_upper() => half[[i, j]],
            true => half[[j, i]].conj(),
            false => half[[j, i]],
        }))
    }

    pub(super) fn write(
        self,
        access: &mut Access<'_>,
        value: impl Fn([usize; 2]) -> Number,
    ) -> Computed {
        for column in 0..self.columns {
            for (top, address, len) in self.runs(column)? {
                for (row, bytes) in
                    (top..).zip(access.write(address, len)?.chunks_exact_mut(self.format.size()))
                {
                    self.format.encode(value([row, column]), bytes);
                }
            }
        }
        Ok(())
    }

    /// `factor` times an operand, which is not read if the factor is zero.
    pub(super) fn scaled(self, access: &mut Access<'_>, factor: Number) -> Computed<Term> {
        Term::new(factor, || self.read(access))
    }

    /// Stores `term + beta * self`.
    pub(super) fn update(self, access: &mut Access<'_>, term: &Term, beta: Number) -> Computed {
        let old = self.scaled(access, beta)?;
        self.write(access, |at| term.at(at) + old.at(at))
    }
}

/// A factor times a matrix. As in every BLAS, a zero factor means that the matrix is never looked at.
pub(super) struct Term(Number, Option<Dense>);

impl Term {
    pub(super) fn new(factor: Number, matrix: impl FnOnce() -> Computed<Dense>) -> Computed<Self> {
        Ok(Self(factor, (factor != ZERO).then(matrix).transpose()?))
    }

    pub(super) fn at(&self, at: [usize; 2]) -> Number {
        self.1.as_ref().map_or(ZERO, |matrix| self.0 * matrix[at])
    }
}

/// A matrix with an operation applied.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub(super) stored: Matrix,
    pub(super) op: Op,
}

impl Operand {
    pub(super) fn shape(self) -> [usize; 2] {
        self.op.shape([self.stored.rows, self.stored.columns])
    }

    pub(super) fn offset(self, elements: i64) -> Self {
        Self { stored: self.stored.offset(elements), ..self }
    }

    pub(super) fn read(self, access: &mut Access<'_>) -> Computed<Dense> {
        Ok(self.stored.read(access)?.apply(self.op))
    }

    /// `self * right`. It holds one column of `self` at a time, since that may be a model's weights.
    pub(super) fn times(
        self,
        access: &mut Access<'_>,
        mut right: Dense,
        rounding: Option<Rounding>,
    ) -> Computed<Dense> {
        let round = |values: &mut [Number]| {
            rounding.inspect(|rounding| {
                values.iter_mut().for_each(|value| *value = rounding.apply(*value))
            });
        };
        round(&mut right.values);
        let mut product = Dense::from_fn([self.shape()[0], right.columns], |_| ZERO);
        let mut line = Vec::new();
        for stored in 0..self.stored.columns {
            line.clear();
            self.stored.read_column(access, stored, &mut line)?;
            round(&mut line);
            if self.op == Op::Adjoint {
                line.iter_mut().for_each(|value| *value = value.conj());
            }
            for column in 0..right.columns {
                match self.op {
                    Op::Plain => {
                        add_multiple(product.column_mut(column), &line, right[[stored, column]])
                    }
                    _ => product[[stored, column]] = dot(&line, right.column_mut(column)),
                }
            }
        }
        Ok(product)
    }
}
