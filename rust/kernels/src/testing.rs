//! What the kernels' tests share.

use proptest::test_runner::{Config, RngSeed};
use pulp::bytemuck::Pod;

use crate::strided::offset_of;
use crate::*;

const THREADS: [usize; 2] = [1, 3];

pub fn config() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        cases: 100,
        failure_persistence: None,
        ..Config::default()
    }
}

/// Every instruction set that this machine has, alone and with a team.
pub fn contexts() -> impl Iterator<Item = Context> {
    InstructionSet::available().flat_map(|set| THREADS.map(|threads| Context::new(set, threads)))
}

/// What a kernel writes with each instruction set. The number of threads must not change a bit of it.
pub fn on_every_context(
    len: usize,
    kernel: impl Fn(&Context, &mut [f32]) -> Result,
) -> Vec<Vec<f32>> {
    let with = |set| {
        let [alone, shared] = THREADS.map(|threads| {
            let mut output = vec![-7777.0; len];
            kernel(&Context::new(set, threads), &mut output).unwrap();
            output
        });
        assert!(
            alone
                .iter()
                .zip(shared)
                .all(|(a, b)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())),
            "threads change the result"
        );
        alone
    };
    InstructionSet::available().map(with).collect()
}

/// The tolerance is a share of the largest value, or of 1. NaN and infinity must be in their places.
pub fn assert_close(results: &[Vec<f32>], expected: &[f64], tolerance: f64) {
    let largest = expected
        .iter()
        .filter(|value| value.is_finite())
        .fold(1.0, |most, value| value.abs().max(most));
    for result in results {
        assert_eq!(result.len(), expected.len());
        for (at, (actual, &expected)) in
            result.iter().copied().map(f64::from).zip(expected).enumerate()
        {
            let is_close = (actual - expected).abs() <= tolerance * largest;
            assert!(
                is_close || actual == expected || (actual.is_nan() && expected.is_nan()),
                "element {at} is {actual}, not {expected}"
            );
        }
    }
}

pub fn softmax(row: &[f64]) -> Vec<f64> {
    let most = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = row.iter().map(|value| (value - most).exp()).sum();
    row.iter().map(|value| (value - most).exp() / sum).collect()
}

/// Random floats from -1 to 1.
#[derive(Clone)]
pub struct Array {
    pub data: Vec<f32>,
    pub sizes: Vec<usize>,
    pub strides: Vec<usize>,
}

impl Array {
    pub fn random(sizes: &[usize], seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let data = (0..sizes.iter().product()).map(|_| random.f32() * 2.0 - 1.0).collect();
        Self { data, sizes: sizes.to_vec(), strides: row_major_strides(sizes).to_vec() }
    }

    /// Dense, with its dimensions in any order.
    pub fn permuted(sizes: &[usize], seed: u64) -> Self {
        let (mut array, mut axes, mut stride) =
            (Self::random(sizes, seed), Vec::from_iter(0..sizes.len()), 1);
        fastrand::Rng::with_seed(seed).shuffle(&mut axes);
        for axis in axes {
            (array.strides[axis], stride) = (stride, stride * sizes[axis]);
        }
        array
    }

    /// Permuted, and some dimensions have gaps or are broadcast.
    pub fn scattered(sizes: &[usize], seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let steps: Vec<usize> =
            sizes.iter().map(|_| [0, 1, 1, 1, 1, 2][random.usize(..6)]).collect();
        let stored: Vec<_> =
            sizes.iter().zip(&steps).map(|(size, step)| (size * step).max(1)).collect();
        let Self { data, strides, .. } = Self::permuted(&stored, seed);
        Self {
            data,
            sizes: sizes.to_vec(),
            strides: strides.iter().zip(steps).map(|(stride, step)| stride * step).collect(),
        }
    }

    pub fn strided(&self) -> Strided<'_> {
        Strided { data: self.data[..].into(), strides: &self.strides }
    }

    /// Other elements with this array's layout, as many as it has floats.
    pub fn typed<'a, T: Pod>(&'a self, element: ElementType, all: &'a [T]) -> Typed<'a> {
        Typed { element, bytes: Elements::from(all).cast(), strides: &self.strides }
    }

    /// Where each element lies, in row-major order.
    pub fn offsets(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.sizes.iter().product()).map(|index| offset_of(index, &self.sizes, &self.strides))
    }

    pub fn at(&self, index: &[usize]) -> f64 {
        self.data[index.iter().zip(&self.strides).map(|(at, stride)| at * stride).sum::<usize>()]
            .into()
    }

    /// In row-major order.
    pub fn values(&self) -> Vec<f64> {
        self.reorder(vec![self.data.clone()])[0].iter().copied().map(f64::from).collect()
    }

    /// Puts results that have this array's layout into row-major order.
    pub fn reorder(&self, results: Vec<Vec<f32>>) -> Vec<Vec<f32>> {
        results.into_iter().map(|data| self.offsets().map(|at| data[at]).collect()).collect()
    }
}

/// A random epilogue, and the same in float64.
pub struct Ending {
    scale: Option<Array>,
    shift: Option<Array>,
    /// A sum with `other`, and then this.
    activation: Option<Unary>,
    other: Array,
}

impl Ending {
    pub fn random(rows: usize, columns: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let [scale, shift] =
            [(); 2].map(|()| random.bool().then(|| Array::random(&[columns], random.u64(..))));
        let activation = [None, Some(Unary::Clamp(0.0, 2e3)), Some(Unary::Abs)][random.usize(..3)];
        let other = if random.bool() {
            Array::random(&[rows, columns], seed)
        } else {
            Array::scattered(&[rows, columns], seed)
        };
        Self { scale, shift, activation, other }
    }

    pub fn without_scale(self) -> Self {
        Self { scale: None, ..self }
    }

    pub fn without_chain(self) -> Self {
        Self { activation: None, ..self }
    }

    pub fn with_epilogue<T>(&self, run: impl FnOnce(&Epilogue) -> T) -> T {
        let sum = Instruction::Binary(Binary::Add, Source::Operand(0), Source::Operand(1));
        let program = self
            .activation
            .and_then(|last| Program::new(vec![sum, Instruction::Unary(last, Source::Result(0))]));
        let others = &[self.other.strided().matrix(&[], 0)];
        let [scale, shift] = [&self.scale, &self.shift]
            .map(|values| values.as_ref().map(|values| values.data[..].into()));
        run(&Epilogue {
            scale,
            shift,
            chain: program.as_ref().map(|program| Chain { program, others }),
        })
    }

    pub fn expected(&self, sums: impl IntoIterator<Item = f64>) -> Vec<f64> {
        let columns = self.other.sizes[1];
        let finish = |(at, sum): (usize, f64)| {
            let of_column = |values: &Option<Array>, absent| {
                values.as_ref().map_or(absent, |values| values.at(&[at % columns]))
            };
            let (value, other) = (
                sum * of_column(&self.scale, 1.0) + of_column(&self.shift, 0.0),
                self.other.at(&[at / columns, at % columns]),
            );
            match self.activation {
                None => value,
                Some(Unary::Clamp(low, high)) => (value + other).clamp(low.into(), high.into()),
                Some(_) => (value + other).abs(),
            }
        };
        sums.into_iter().enumerate().map(finish).collect()
    }
}
