//! What an exported program accepts. Its graph is right only for inputs that meet these conditions.

use std::collections::{HashMap, HashSet};

use rustc_hash::FxHashMap;
use torchscope_torch::{IValue, Result, Stack, Tag, Value, bail};

use super::assumptions::symbols_of_two_or_more;
use super::expression::Expression;
use super::formula::{Formula, Linear};
use super::operands::literal;
use super::schema::{Argument, CallSignature, Program, Size};
use crate::scalar::Scalar;
use crate::structure::{Key, Leaf, Structure};

pub(crate) struct Inputs {
    /// The name and structure of each argument: positional ones, then keywords.
    pub parameters: Vec<(String, Structure)>,
    /// One for each leaf of those structures.
    expected: Vec<Expected>,
    guards: Vec<Guard>,
    /// Each argument is one leaf, and nothing relates one size to another.
    are_independent: bool,
}

/// How closely sizes are held to what the program declares.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Bounds {
    /// Export assumes that a size is at least 2, and PyTorch still lets 0 and 1 through.
    AsPyTorch,
    /// For compiled code, which would read past a size that it does not expect.
    Exact,
}

enum Expected {
    Tensor(Vec<Dimension>),
    Integer(Dimension),
    Float,
    Bool,
    /// The value that it had at export, which is built into the graph.
    Fixed(Value),
}

/// A tensor's size, or an integer that varies.
struct Dimension {
    least: i64,
    most: i64,
    /// The distance from one allowed size to the next, counted from `least`.
    step: i64,
    /// `None` for a size that is fixed, or that only the guards relate to the others.
    form: Option<Linear>,
}

struct Guard {
    text: String,
    condition: Formula,
}

impl Inputs {
    pub(super) fn of(program: &Program, call: &CallSignature, bounds: Bounds) -> Result<Self> {
        let module = &program.graph_module;
        let names = call.forward_arg_names.as_deref().unwrap_or_default();
        let parameters = Structure::of_parameters(&call.in_spec, names, &module.field_names())?;
        let ranges = Ranges::of(program, bounds)?;
        let expected = module
            .user_inputs()
            .map(|input| Expected::of(input, program, &ranges))
            .collect::<Result<Vec<_>>>()?;
        if expected.len()
            != parameters.iter().map(|(_, structure)| structure.leaf_count()).sum::<usize>()
        {
            bail!(Load, "its signature does not match its graph's inputs.");
        }

        let locate =
            |path: &[Key]| locate(&parameters, path).filter(|&input| input < expected.len());
        let guard = |text: &String| match Formula::bind(&Expression::parse(text)?, &locate) {
            Some(condition) => Ok(Guard { text: text.clone(), condition }),
            None => bail!(Load, "its guard {text:.200} uses a name that is not known."),
        };
        let guards: Vec<_> = program.guards_code.iter().map(guard).collect::<Result<_>>()?;
        let mut symbols = HashSet::new();
        let mut forms = expected
            .iter()
            .flat_map(Expected::dimensions)
            .filter_map(|dimension| dimension.form.as_ref());
        let are_independent = guards.is_empty()
            && parameters.iter().all(|(_, structure)| structure.is_leaf())
            && forms.all(|form| symbols.insert(&form.symbol));
        drop(forms);
        Ok(Self { parameters, expected, guards, are_independent })
    }

    /// For each parameter, its annotation, and its default if it is one value that was fixed at export.
    pub fn describe(&self) -> impl Iterator<Item = (String, Option<Value>)> {
        let mut expected = self.expected.iter();
        self.parameters.iter().map(move |(_, structure)| {
            let default = match (structure, expected.as_slice()) {
                (Structure::Leaf, [Expected::Fixed(value), ..]) => Some((&**value).into()),
                _ => None,
            };
            (
                structure
                    .describe(&mut || expected.next().map(Expected::type_name).unwrap_or_default()),
                default,
            )
        })
    }

    /// A quick test for tensors that [`Self::admit`] would pass on unchanged. It is felt in a call of microseconds.
    pub fn are_plainly_valid(&self, stack: &Stack) -> bool {
        let fits = |(expected, value): (&Expected, &IValue)| match (expected, value.as_tensor()) {
            (Expected::Tensor(dimensions), Some(tensor)) => {
                tensor.sizes().is_ok_and(|sizes| allow(dimensions, sizes))
            }
            _ => false,
        };
        self.are_independent && self.expected.iter().zip(stack.iter().skip(1)).all(fits)
    }

    /// Checks the arguments that follow `self`, and returns their leaves but for the fixed ones.
    pub fn admit(&self, stack: &Stack) -> Result<Vec<Leaf<'_>>> {
        let mut leaves = Structure::flatten_all(&self.parameters, stack.iter().skip(1))?;
        let mut symbols = Symbols::default();
        let mut checks = self.expected.iter().zip(&leaves);
        checks.try_for_each(|(expected, leaf)| expected.check(leaf, &mut symbols))?;
        drop(symbols);
        self.guards.iter().try_for_each(|guard| guard.check(&leaves))?;
        let mut expected = self.expected.iter();
        leaves.retain_mut(|leaf| {
            let expected = expected.next();
            if let (Some(Expected::Float), Some(number)) = (expected, Scalar::of(&leaf.value)) {
                leaf.value = number.float().into();
            }
            !matches!(expected, Some(Expected::Fixed(_)))
        });
        Ok(leaves)
    }
}

/// The flat input that a guard's path names. Guards use the names of Python's parameters, so they
/// reach variadic arguments through `args` and `kwargs`.
fn locate(parameters: &[(String, Structure)], path: &[Key]) -> Option<usize> {
    let named = |name: &str| parameters.iter().position(|(other, _)| other == name);
    let (position, rest) = match path {
        [Key::Name(name), rest @ ..] if named(name).is_some() => (named(name)?, rest),
        [Key::Name(name), Key::Index(leaf)] if name == "flat_args" => {
            return (*leaf).try_into().ok();
        }
        [Key::Name(name), Key::Index(index), rest @ ..] => {
            (named(&format!("{name}_{index}"))?, rest)
        }
        [Key::Name(_), Key::Name(keyword), rest @ ..] => (named(keyword)?, rest),
        _ => return None,
    };
    let before: usize =
        parameters[..position].iter().map(|(_, structure)| structure.leaf_count()).sum();
    Some(before + parameters[position].1.locate(rest)?)
}

/// The bounds of each dynamic size.
struct Ranges {
    by_form: HashMap<Linear, (i64, i64)>,
    bounds: Bounds,
    two_or_more: HashSet<String>,
}

impl Ranges {
    fn of(program: &Program, bounds: Bounds) -> Result<Self> {
        let mut by_form = HashMap::new();
        let clamp = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        for (text, range) in &program.range_constraints {
            let least = range.min_val.filter(|&least| least > 2 || bounds == Bounds::Exact);
            let range = (least.map_or(i64::MIN, clamp), range.max_val.map_or(i64::MAX, clamp));
            by_form.extend(Linear::of(&Expression::parse(text)?).map(|form| (form, range)));
        }
        let two_or_more = match bounds {
            Bounds::AsPyTorch => HashSet::new(),
            Bounds::Exact => symbols_of_two_or_more(&program.graph_module.graph),
        };
        Ok(Self { by_form, bounds, two_or_more })
    }

    fn dimension(&self, size: &Size) -> Result<Dimension> {
        let fixed = |size| Ok(Dimension { least: size, most: size, step: 1, form: None });
        let form = match size {
            &Size::Fixed(size) => return fixed(size),
            Size::Dynamic { expr_str, .. } => Linear::of(&Expression::parse(expr_str)?),
        };
        let range = form.as_ref().and_then(|form| self.by_form.get(form));
        let (mut least, most) = range.copied().unwrap_or((i64::MIN, i64::MAX));
        let mut step = 1;
        match (&form, self.bounds) {
            (&Some(Linear { symbol: None, offset, .. }), _) => return fixed(offset),
            (&Some(Linear { symbol: Some(ref symbol), scale, offset }), Bounds::Exact) => {
                let least_symbol = if self.two_or_more.contains(symbol) { 2 } else { 1 };
                least = least.max(scale.saturating_mul(least_symbol).saturating_add(offset));
                step = scale.max(1);
            }
            (None, Bounds::Exact) => least = 1,
            (_, Bounds::AsPyTorch) => {}
        }
        Ok(Dimension { least, most, step, form })
    }
}

/// The first size that was seen for each symbol: its form, its value, and the input that has it.
type Symbols<'s> = FxHashMap<&'s str, (&'s Linear, i64, &'s Leaf<'s>)>;

impl Expected {
    fn of(input: &Argument, program: &Program, ranges: &Ranges) -> Result<Self> {
        let graph = &program.graph_module.graph;
        let Some(name) = input.name() else { return Ok(Self::Fixed(literal(input)?)) };
        Ok(match (input, graph.tensor_values.get(name), graph.sym_int_values.get(name)) {
            (Argument::Tensor(_), Some(tensor), _) => Self::Tensor(
                tensor.sizes.iter().map(|size| ranges.dimension(size)).collect::<Result<_>>()?,
            ),
            (Argument::SymInt(_), _, Some(size)) => Self::Integer(ranges.dimension(size)?),
            (Argument::SymFloat(_), ..) => Self::Float,
            (Argument::SymBool(_), ..) => Self::Bool,
            _ => bail!(Load, "it does not describe its input {name:?}."),
        })
    }

    fn dimensions(&self) -> &[Dimension] {
        if let Self::Tensor(dimensions) = self { dimensions } else { &[] }
    }

    fn type_name(&self) -> String {
        match self {
            Self::Tensor(_) => "Tensor".into(),
            Self::Integer(_) => "int".into(),
            Self::Float => "float".into(),
            Self::Bool => "bool".into(),
            Self::Fixed(value) => value.type_of().map(|of| of.to_string()).unwrap_or_default(),
        }
    }

    fn check<'s>(&'s self, leaf: &'s Leaf, symbols: &mut Symbols<'s>) -> Result<()> {
        let Leaf { path, value } = leaf;
        match (self, value.as_tensor(), Scalar::of(value)) {
            (Self::Tensor(dimensions), Some(tensor), _) => {
                let sizes = tensor.sizes().unwrap_or_default();
                if !allow(dimensions, sizes) {
                    let shape: Vec<_> = dimensions.iter().map(Dimension::to_string).collect();
                    bail!(Argument, "'{path}' expects shape [{}], got {sizes:?}", shape.join(", "));
                }
                dimensions
                    .iter()
                    .zip(sizes)
                    .try_for_each(|(dimension, &size)| dimension.agree(size, leaf, symbols))?;
            }
            (Self::Integer(dimension), _, Some(Scalar::Int(number))) => {
                if !dimension.allows(number) {
                    bail!(Argument, "'{path}' expects {dimension}, got {number}");
                }
                dimension.agree(number, leaf, symbols)?;
            }
            (Self::Float, _, Some(_)) | (Self::Bool, _, Some(Scalar::Bool(_))) => {}
            (Self::Fixed(fixed), ..) if is_same(fixed, value) => {}
            (Self::Fixed(fixed), ..) => {
                bail!(
                    Argument,
                    "'{path}' was fixed to {} at export, got {}",
                    fixed.repr()?,
                    summary(value)
                )
            }
            _ => bail!(Argument, "'{path}' expects {}, got {}", self.type_name(), summary(value)),
        }
        Ok(())
    }
}

fn allow(dimensions: &[Dimension], sizes: &[i64]) -> bool {
    sizes.len() == dimensions.len()
        && dimensions.iter().zip(sizes).all(|(dimension, &size)| dimension.allows(size))
}

fn is_same(fixed: &IValue, given: &IValue) -> bool {
    match Scalar::of(fixed).zip(Scalar::of(given)) {
        Some((a, b)) if a.int().is_some() && b.int().is_some() => a.int() == b.int(),
        Some((a, b)) => a.float() == b.float() || (a.float().is_nan() && b.float().is_nan()),
        None => fixed.tag() == given.tag() && fixed.as_bytes() == given.as_bytes(),
    }
}

/// What a message says of an input: a tensor's shape, a number, or the kind of anything else.
fn summary(value: &IValue) -> String {
    match (value.as_tensor(), value.tag()) {
        (Some(tensor), _) => format!("a Tensor of shape {:?}", tensor.sizes().unwrap_or_default()),
        (_, Tag::None) => "null".into(),
        (_, Tag::Bool | Tag::Int | Tag::Double) => value.repr().unwrap_or_default(),
        (_, other) => format!("another {other:?}"),
    }
}

impl Dimension {
    fn allows(&self, size: i64) -> bool {
        (self.least..=self.most).contains(&size)
            && size.abs_diff(self.least).is_multiple_of(self.step.unsigned_abs())
    }

    /// Checks `size` against the first one that has the same symbol.
    fn agree<'s>(&'s self, size: i64, leaf: &'s Leaf, symbols: &mut Symbols<'s>) -> Result<()> {
        let Some(form @ Linear { symbol: Some(symbol), .. }) = &self.form else { return Ok(()) };
        let &mut (first_form, first_size, first) =
            symbols.entry(symbol).or_insert((form, size, leaf));
        let scaled = |size: i64, own: &Linear, other: &Linear| {
            (i128::from(size) - i128::from(own.offset)).saturating_mul(other.scale.into())
        };
        if scaled(size, form, first_form) != scaled(first_size, first_form, form) {
            bail!(
                Argument,
                "the size {size} in '{}', which is {}, does not go with the size {first_size} in '{}', which is {}",
                leaf.path,
                summary(&leaf.value),
                first.path,
                summary(&first.value)
            );
        }
        Ok(())
    }
}

impl std::fmt::Display for Dimension {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.least, self.most) {
            (least, most) if least == most => write!(out, "{least}"),
            (i64::MIN, i64::MAX) => out.write_str("any"),
            (i64::MIN, most) => write!(out, "at most {most}"),
            (least, i64::MAX) => write!(out, "{least} or more"),
            (least, most) => write!(out, "{least} to {most}"),
        }?;
        if self.step > 1 { write!(out, " in steps of {}", self.step) } else { Ok(()) }
    }
}

impl Guard {
    fn check(&self, leaves: &[Leaf]) -> Result<()> {
        if self.condition.evaluate(leaves).is_ok_and(Scalar::is_true) {
            return Ok(());
        }
        let mut inputs = self.condition.inputs();
        inputs.sort_unstable();
        inputs.dedup();
        let describe = |input: usize| {
            format!(", and '{}' is {}", leaves[input].path, summary(&leaves[input].value))
        };
        let facts: String = inputs.into_iter().map(describe).collect();
        bail!(Argument, "the model was exported for inputs with {}{facts}", self.text)
    }
}
