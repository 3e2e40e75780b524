//! An archive's guard or size, bound to the inputs of a call.

use smallvec::SmallVec;
use torchscope_torch::{Result, bail};

use super::expression::Expression;
use crate::scalar::{Function, Scalar};
use crate::structure::{Key, Leaf};

/// A number that follows from a call's flat inputs.
pub(super) enum Formula {
    Constant(Scalar),
    Fact {
        input: usize,
        fact: Fact,
    },
    Apply(Function, Vec<Self>),
    /// The condition, then the result if it holds, then the result if not.
    If(Box<[Self; 3]>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fact {
    /// Of an input that is a number.
    Value,
    Size(usize),
    Stride(usize),
    StorageOffset,
}

/// Finds the flat input at a path such as that of `L['masks'][0]`.
pub(super) type Locate<'l> = &'l dyn Fn(&[Key]) -> Option<usize>;

impl Formula {
    /// `None` if the expression uses a name that is not known.
    pub fn bind(expression: &Expression, locate: Locate) -> Option<Self> {
        let all = |operands: &[Expression]| -> Option<Vec<_>> {
            operands.iter().map(|operand| Self::bind(operand, locate)).collect()
        };
        if let Some((owner, fact)) = fact_of(expression) {
            return Some(Self::Fact { input: locate(&path_of(owner)?)?, fact });
        }
        Some(match expression {
            &Expression::Number(number) => Self::Constant(number),
            Expression::Apply(function, operands) => Self::Apply(*function, all(operands)?),
            Expression::Call(function, operands) => {
                Self::Apply(Function::named(&function.dotted_name()?)?, all(operands)?)
            }
            Expression::If(parts) => Self::If(all(&parts[..])?.try_into().ok()?),
            _ if matches!(expression.dotted_name().as_deref(), Some("inf" | "math.inf")) => {
                Self::Constant(Scalar::Float(f64::INFINITY))
            }
            _ => Self::Fact { input: locate(&path_of(expression)?)?, fact: Fact::Value },
        })
    }

    pub fn evaluate(&self, inputs: &[Leaf]) -> Result<Scalar> {
        match self {
            Self::Constant(number) => Ok(*number),
            &Self::Fact { input, fact } => fact.of(&inputs[input]),
            Self::Apply(function, operands) => {
                let mut values = SmallVec::<_, 2>::new();
                for operand in operands {
                    values.push(operand.evaluate(inputs)?);
                }
                function.apply(&values)
            }
            Self::If(parts) => {
                let [condition, then, otherwise] = &**parts;
                if condition.evaluate(inputs)?.is_true() { then } else { otherwise }
                    .evaluate(inputs)
            }
        }
    }

    /// The inputs that it reads, with repeats.
    pub fn inputs(&self) -> Vec<usize> {
        match self {
            Self::Constant(_) => Vec::new(),
            Self::Fact { input, .. } => vec![*input],
            Self::Apply(_, operands) => operands.iter().flat_map(Self::inputs).collect(),
            Self::If(parts) => parts.iter().flat_map(Self::inputs).collect(),
        }
    }
}

impl Fact {
    pub fn of(self, input: &Leaf) -> Result<Scalar> {
        let tensor = || input.value.as_tensor().filter(|tensor| tensor.is_strided());
        let number = match self {
            Self::Value => Scalar::of(&input.value),
            Self::Size(dim) => {
                tensor().and_then(|tensor| tensor.size_along(dim as i64)).map(Scalar::Int)
            }
            Self::Stride(dim) => {
                tensor().and_then(|tensor| tensor.stride().get(dim).copied()).map(Scalar::Int)
            }
            Self::StorageOffset => {
                tensor().map(|tensor| tensor.storage_offset()).transpose()?.map(Scalar::Int)
            }
        };
        match number {
            Some(number) => Ok(number),
            None => bail!(Argument, "'{}' is not what the model was exported with", input.path),
        }
    }
}

/// Recognises `x.size()[0]`, `x.stride()[0]` and `x.storage_offset()`, and returns `x` too.
fn fact_of(expression: &Expression) -> Option<(&Expression, Fact)> {
    let (call, dim) = match expression {
        Expression::Item(call, key) => match **key {
            Expression::Number(Scalar::Int(dim)) => (&**call, usize::try_from(dim).ok()),
            _ => return None,
        },
        call => (call, None),
    };
    let Expression::Call(method, _) = call else { return None };
    let Expression::Attribute(owner, name) = &**method else { return None };
    let fact = match (name.as_str(), dim) {
        ("size", Some(dim)) => Fact::Size(dim),
        ("stride", Some(dim)) => Fact::Stride(dim),
        ("storage_offset", None) => Fact::StorageOffset,
        _ => return None,
    };
    Some((owner, fact))
}

/// The keys after `L`, which is how a guard names the call's arguments.
fn path_of(expression: &Expression) -> Option<Vec<Key>> {
    let (owner, key) = match expression {
        Expression::Name(name) => return (name == "L").then(Vec::new),
        Expression::Attribute(owner, name) => (owner, Key::Name(name.clone())),
        Expression::Item(owner, key) => match &**key {
            Expression::Text(name) => (owner, Key::Name(name.clone())),
            &Expression::Number(Scalar::Int(index)) => (owner, Key::Index(index)),
            _ => return None,
        },
        _ => return None,
    };
    let mut path = path_of(owner)?;
    path.push(key);
    Some(path)
}

/// A size of the form `scale * symbol + offset`, which is all that `torch.export.Dim` can express.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Linear {
    pub symbol: Option<String>,
    pub scale: i64,
    pub offset: i64,
}

impl Linear {
    /// Takes either of SymPy's forms: `2*s0`, or `Mul(Integer(2), Symbol('s0'))`.
    pub fn of(expression: &Expression) -> Option<Self> {
        let number = |offset| Self { symbol: None, scale: 0, offset };
        let symbol = |name: &String| Self { symbol: Some(name.clone()), scale: 1, offset: 0 };
        let (name, operands) = match expression {
            &Expression::Number(Scalar::Int(value)) => return Some(number(value)),
            Expression::Name(name) | Expression::Text(name) => return Some(symbol(name)),
            Expression::Call(function, operands) => (function.dotted_name()?, operands),
            Expression::Apply(function, operands) => (function.name().into(), operands),
            _ => return None,
        };
        let mut operands = operands.iter().map(Self::of);
        let first = operands.next()??;
        match name.as_str() {
            "Symbol" | "Integer" => Some(first),
            "Add" | "add" => operands.try_fold(first, |sum, term| sum.plus(term?)),
            "Mul" | "mul" => operands.try_fold(first, |product, factor| product.times(factor?)),
            "neg" => first.times(number(-1)),
            "sub" => first.plus(operands.next()??.times(number(-1))?),
            _ => None,
        }
    }

    /// The constant of the two, then the other. `None` if both have a symbol.
    fn constant_first(self, other: Self) -> Option<(i64, Self)> {
        match (&self.symbol, &other.symbol) {
            (None, _) => Some((self.offset, other)),
            (_, None) => Some((other.offset, self)),
            _ => None,
        }
    }

    fn plus(self, other: Self) -> Option<Self> {
        let (constant, other) = self.constant_first(other)?;
        Some(Self { offset: other.offset.checked_add(constant)?, ..other })
    }

    fn times(self, other: Self) -> Option<Self> {
        let (constant, other) = self.constant_first(other)?;
        Some(Self {
            scale: other.scale.checked_mul(constant)?,
            offset: other.offset.checked_mul(constant)?,
            ..other
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Scalar::{Bool, Float, Int};

    fn evaluate(text: &str) -> Option<Scalar> {
        Formula::bind(&Expression::parse(text).ok()?, &|_| None)?.evaluate(&[]).ok()
    }

    #[test]
    fn expressions_have_pythons_values() {
        for (text, value) in [
            ("1 + 2*3 - 4", Int(3)),
            ("10 - 4 - 3", Int(3)),
            ("-7 // 2", Int(-4)),
            ("(-7) % 3", Int(2)),
            ("7 % -3", Int(-2)),
            ("-2**2", Int(-4)),
            ("2**3**2", Int(512)),
            ("2 ** -1", Float(0.5)),
            ("7 / 2", Float(3.5)),
            ("7.5 // 2", Float(3.0)),
            ("1.5e+1 - 1", Float(14.0)),
            ("1 << 4 | 3 & 6", Int(18)),
            ("torch.sym_max(1, min(5, 9, 3))", Int(3)),
            ("math.trunc(-2.7) + math.floor(-2.7) + math.ceil(2.1) + round(2.5)", Int(0)),
            ("round(5 / 3, 1)", Float(1.7)),
            ("torch.sym_float(3) <= math.inf", Bool(true)),
            ("not 1 == 2 and 3 > 2", Bool(true)),
            ("1 == 1 or 1 // 0 == 0", Bool(true)),
            ("4 if 1 > 2 else 5", Int(5)),
        ] {
            assert_eq!(evaluate(text), Some(value), "{text}");
        }
    }

    #[test]
    fn what_python_would_refuse_or_we_cannot_hold_has_no_value() {
        let deep = ["(".repeat(5000) + "1" + &")".repeat(5000), "1+".repeat(5000) + "1"];
        let texts = ["1 // 0", "1 % 0", "2**64", "1 +", "max(", "max()", "print(1)", "x", "1 2"];
        for text in texts.into_iter().chain(deep.iter().map(String::as_str)) {
            assert_eq!(evaluate(text), None, "{text:.20}");
        }
    }

    #[test]
    fn both_of_sympys_forms_give_the_same_size() {
        let linear = |text| Linear::of(&Expression::parse(text).unwrap());
        let expected = Some(Linear { symbol: Some("s0".into()), scale: 2, offset: -1 });
        assert!(linear("2*s0 - 1") == expected);
        assert!(
            linear("Add(Mul(Integer(2), Symbol('s0', positive=True)), Integer(-1))") == expected
        );
        assert!(linear("s0*s1").is_none());
    }
}
