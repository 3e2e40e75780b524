//! Python's arithmetic, which an archive uses on sizes: in its graph, and in the guards on its inputs.

use torchscope_torch::{IValue, Result, Value, bail};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scalar {
    Bool(bool),
    Int(i64),
    Float(f64),
}

use Scalar::{Bool, Float, Int};

/// Gets one operand or more. `None` is an overflow, a division by zero, or an operand too few.
type Body = fn(&[Scalar]) -> Option<Scalar>;

/// Each function's names in Python's `operator`, `math` and built-ins, and in `torch` without `sym_`.
#[rustfmt::skip]
static FUNCTIONS: &[(&[&str], Body)] = &[
    (&["add"], |all| arithmetic(all, i64::checked_add, |a, b| Some(a + b))),
    (&["sub"], |all| arithmetic(all, i64::checked_sub, |a, b| Some(a - b))),
    (&["mul"], |all| arithmetic(all, i64::checked_mul, |a, b| Some(a * b))),
    (&["floordiv"], |all| arithmetic(all, floor_div, |a, b| Some(divide(a, b)?.floor()))),
    (&["mod"], |all| arithmetic(all, modulo, |a, b| Some(a - divide(a, b)?.floor() * b))),
    (&["truediv"], |all| divide(all[0].float(), all.get(1)?.float()).map(Float)),
    (&["pow"], power),
    (&["min"], |all| all.iter().copied().reduce(|a, b| if b.float() < a.float() { b } else { a })),
    (&["max"], |all| all.iter().copied().reduce(|a, b| if b.float() > a.float() { b } else { a })),
    (&["lshift"], |all| all[0].int()?.checked_mul(2_i64.checked_pow(all.get(1)?.int()?.try_into().ok()?)?).map(Int)),
    (&["rshift"], |all| Some(Int(all[0].int()? >> u64::try_from(all.get(1)?.int()?).ok()?.min(63)))),
    (&["and_"], |all| bitwise(all, |a, b| a & b)),
    (&["or_"], |all| bitwise(all, |a, b| a | b)),
    (&["xor"], |all| bitwise(all, |a, b| a ^ b)),
    (&["eq"], |all| Some(Bool(compare(all)?.is_some_and(|order| order.is_eq())))),
    (&["ne"], |all| Some(Bool(compare(all)?.is_none_or(|order| order.is_ne())))),
    (&["lt"], |all| Some(Bool(compare(all)?.is_some_and(|order| order.is_lt())))),
    (&["le"], |all| Some(Bool(compare(all)?.is_some_and(|order| order.is_le())))),
    (&["gt"], |all| Some(Bool(compare(all)?.is_some_and(|order| order.is_gt())))),
    (&["ge"], |all| Some(Bool(compare(all)?.is_some_and(|order| order.is_ge())))),
    (&["not"], |all| Some(Bool(!all[0].is_true()))),
    (&["ite"], |all| all.get(if all[0].is_true() { 1 } else { 2 }).copied()),
    (&["pos"], |all| Some(all[0])),
    (&["neg"], |all| arithmetic(&[Int(-1), all[0]], i64::checked_mul, |a, b| Some(a * b))),
    (&["abs"], |all| all[0].int().map_or(Some(Float(all[0].float().abs())), |a| a.checked_abs().map(Int))),
    (&["int", "trunc"], |all| whole(all, f64::trunc)),
    (&["floor"], |all| whole(all, f64::floor)),
    (&["ceil"], |all| whole(all, f64::ceil)),
    (&["round"], round),
    (&["float"], |all| Some(Float(all[0].float()))),
    (&["sqrt"], |all| (all[0].float() >= 0.0).then(|| Float(all[0].float().sqrt()))),
    (&["log2"], |all| (all[0].float() > 0.0).then(|| Float(all[0].float().log2()))),
    (&["isnan"], |all| Some(Bool(all[0].float().is_nan()))),
];

/// One of Python's functions of numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Function(pub usize);

impl Function {
    /// Takes a name such as `add`, `_operator.add`, `math.floor` or `torch.sym_max`.
    pub fn named(name: &str) -> Option<Self> {
        let name = ["_operator.", "math.", "torch.sym_", "torch._sym_", "builtins."]
            .iter()
            .find_map(|module| name.strip_prefix(module))
            .unwrap_or(name);
        FUNCTIONS.iter().position(|(names, _)| names.contains(&name)).map(Self)
    }

    pub fn name(self) -> &'static str {
        FUNCTIONS[self.0].0[0]
    }

    pub fn apply(self, operands: &[Scalar]) -> Result<Scalar> {
        let Some((names, body)) = FUNCTIONS.get(self.0).filter(|_| !operands.is_empty()) else {
            bail!(Execution, "a function of sizes is malformed")
        };
        match body(operands) {
            Some(result) => Ok(result),
            None => bail!(Execution, "{} of {operands:?} is undefined or too large", names[0]),
        }
    }
}

impl Scalar {
    pub fn of(value: &IValue) -> Option<Self> {
        value.as_int().map(Int).or(value.as_double().map(Float)).or(value.as_bool().map(Bool))
    }

    pub fn is_true(self) -> bool {
        self.float() != 0.0
    }

    pub fn int(self) -> Option<i64> {
        match self {
            Bool(flag) => Some(flag.into()),
            Int(number) => Some(number),
            Float(_) => None,
        }
    }

    pub fn float(self) -> f64 {
        match self {
            Bool(flag) => flag.into(),
            Int(number) => number as f64,
            Float(number) => number,
        }
    }
}

impl From<Scalar> for Value {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Bool(flag) => flag.into(),
            Int(number) => number.into(),
            Float(number) => number.into(),
        }
    }
}

fn arithmetic(
    all: &[Scalar],
    on_ints: fn(i64, i64) -> Option<i64>,
    on_floats: fn(f64, f64) -> Option<f64>,
) -> Option<Scalar> {
    let &[a, b] = all else { return None };
    match a.int().zip(b.int()) {
        Some((a, b)) => on_ints(a, b).map(Int),
        None => on_floats(a.float(), b.float()).map(Float),
    }
}

fn divide(a: f64, b: f64) -> Option<f64> {
    (b != 0.0).then(|| a / b)
}

fn floor_div(a: i64, b: i64) -> Option<i64> {
    a.checked_sub(modulo(a, b)?)?.checked_div(b)
}

/// The result has the sign of the divisor.
fn modulo(a: i64, b: i64) -> Option<i64> {
    let rest = a.checked_rem(b)?;
    Some(if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest })
}

fn power(all: &[Scalar]) -> Option<Scalar> {
    let &[base, exponent] = all else { return None };
    match base.int().zip(exponent.int()) {
        Some((base, exponent @ 0..)) => base.checked_pow(exponent.try_into().ok()?).map(Int),
        _ => Some(base.float().powf(exponent.float())).filter(|power| power.is_finite()).map(Float),
    }
}

fn bitwise(all: &[Scalar], combine: fn(i64, i64) -> i64) -> Option<Scalar> {
    let &[a, b] = all else { return None };
    let bits = combine(a.int()?, b.int()?);
    Some(if matches!((a, b), (Bool(_), Bool(_))) { Bool(bits != 0) } else { Int(bits) })
}

/// The inner `None` is for NaN.
fn compare(all: &[Scalar]) -> Option<Option<std::cmp::Ordering>> {
    let &[a, b] = all else { return None };
    Some(a.int().zip(b.int()).map_or(a.float().partial_cmp(&b.float()), |(a, b)| Some(a.cmp(&b))))
}

fn round(all: &[Scalar]) -> Option<Scalar> {
    match *all {
        // Printing rounds the exact value, as Python does.
        [Float(number), Int(digits @ 0..=300)] => {
            format!("{number:.*}", digits as usize).parse().ok().map(Float)
        }
        _ => whole(all, f64::round_ties_even),
    }
}

fn whole(all: &[Scalar], round: fn(f64) -> f64) -> Option<Scalar> {
    let &[number] = all else { return None };
    let rounded = round(number.float());
    number.int().or((rounded.abs() < i64::MAX as f64).then_some(rounded as i64)).map(Int)
}
