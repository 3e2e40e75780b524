//! The names that Python source expects to have imported.
//!
//! Most of `torch` is libtorch's operators under their own names. But a function that is written in
//! Python may share an operator's name and differ from it in its defaults, the order of its
//! arguments or its result. So each of those is known to agree, is defined here, or is refused.

use std::f64::consts;

use regex_lite::Regex;
use torchscope_torch::{DType, Global, Globals, Node, Operator, Result, bail};

/// TorchScript definitions with Python's signatures. Those of one name are its overloads.
const FUNCTIONAL: &str = include_str!("python_names/functional.torchscript");
const TORCH: &str = include_str!("python_names/torch.torchscript");
const MATH: &str = include_str!("python_names/math.torchscript");

/// The functions of `F` whose operator takes the same arguments and gives the same result.
const FUNCTIONAL_OPERATORS: &str = "\
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d \
    bilinear celu_ channel_shuffle conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d \
    conv_transpose3d cosine_similarity elu_ gelu glu hardshrink hardtanh_ layer_norm \
    leaky_relu_ linear max_pool1d max_pool1d_with_indices max_pool2d max_pool2d_with_indices \
    max_pool3d max_pool3d_with_indices native_channel_shuffle one_hot pad pairwise_distance pdist \
    pixel_shuffle pixel_unshuffle prelu relu_ rms_norm rrelu_ scaled_dot_product_attention selu_ \
    sigmoid softplus softshrink tanh threshold_";

/// Operators that have the name of something else in `torch`: a module, or a loss that Python does
/// not reduce by default.
const NOT_IN_TORCH: &str = "Generator cpu cuda initial_seed qscheme quantized_gru quantized_lstm random \
    save seed binary_cross_entropy_with_logits cosine_embedding_loss hinge_embedding_loss kl_div \
    margin_ranking_loss triplet_margin_loss";

/// On a libtorch without this operator, naming it would keep every mode of `interpolate` from compiling.
static LANCZOS: Operator = Operator::new("aten::_upsample_lanczos2d_aa");
const NO_LANCZOS: &str = "def _lanczos(input: Tensor, size: Any, scales: Any) -> Tensor:
    raise NotImplementedError('this libtorch has no lanczos mode')
";

fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

pub(super) struct PythonNames;

impl Globals for PythonNames {
    fn lookup(dotted_name: &str) -> Option<Global> {
        let operator = |name: &str| Some(Global::Operator(format!("aten::{name}")));
        let constant = |value: f64| Some(Global::Constant(value.into()));
        let code = |value: i64| Some(Global::Constant(value.into()));
        let meaning = match dotted_name.split('.').collect::<Vec<_>>()[..] {
            ["torch" | "math" | "F" | "warnings"]
            | ["torch", "nn" | "jit" | "ops" | "linalg" | "fft" | "special"]
            | ["torch", "nn", "functional"]
            | ["torch", "ops", _] => Some(Global::Namespace),
            [class] if class.ends_with("Error") || class == "Exception" => Some(Global::Exception),
            ["_lanczos"] if !LANCZOS.exists() => Some(Global::Functions(vec![NO_LANCZOS])),
            // The definitions' own helpers.
            [name] => {
                return [FUNCTIONAL, MATH]
                    .into_iter()
                    .filter(|_| name.starts_with('_'))
                    .find_map(|file| defined(name, file));
            }
            ["F" | "math", name] | ["torch", "nn", "functional", name] if name.starts_with('_') => {
                None
            }
            ["math" | "torch", "pi"] => constant(consts::PI),
            ["math" | "torch", "e"] => constant(consts::E),
            ["math" | "torch", "inf"] => constant(f64::INFINITY),
            ["math" | "torch", "nan"] => constant(f64::NAN),
            ["math", name @ "gcd"] => operator(name),
            ["math", name] => defined(name, MATH),
            ["warnings", name @ "warn"]
            | ["torch", "jit", name @ ("wait" | "is_scripting" | "_unwrap_optional")] => {
                operator(name)
            }
            ["torch", "jit", form @ ("fork" | "annotate" | "isinstance")] => {
                Some(Global::Operator(format!("prim::{form}")))
            }
            ["torch", "ops", namespace, name] => {
                Some(Global::Operator(format!("{namespace}::{name}")))
            }
            ["torch", family @ ("linalg" | "fft" | "special"), name] => {
                operator(&format!("{family}_{name}"))
            }
            ["F", name] | ["torch", "nn", "functional", name] => {
                match is_among(name, FUNCTIONAL_OPERATORS) {
                    true => operator(name),
                    false => defined(name, FUNCTIONAL),
                }
            }
            ["torch", "contiguous_format" | "strided"] => code(0),
            ["torch", "preserve_format"] => code(1),
            ["torch", "channels_last"] => code(2),
            ["torch", name] if !is_among(name, NOT_IN_TORCH) => match DType::named(name) {
                Some(dtype) => code(dtype.0.into()),
                None => defined(name, TORCH).or_else(|| operator(name)),
            },
            _ => None,
        };
        let refusal = || {
            format!(
                "{dotted_name} is not available in compile. Export the step from Python, or call one of \
             libtorch's operators as torch.ops.aten.NAME"
            )
        };
        Some(meaning.unwrap_or_else(|| Global::Refused(refusal())))
    }
}

/// The definitions of `name` in a file, where a blank line ends each.
fn defined(name: &str, file: &'static str) -> Option<Global> {
    let start = format!("def {name}(");
    let overloads: Vec<_> = file
        .split_inclusive("\n\n")
        .filter(|text| text.lines().any(|line| line.starts_with(&start)))
        .collect();
    (!overloads.is_empty()).then_some(Global::Functions(overloads))
}

/// Refuses an import that gives one of our names another meaning, as torchvision's `F` does.
pub(super) fn check_import(line: &str) -> Result<()> {
    let code = line.split('#').next().unwrap_or_default().trim();
    let (package, names) = code.split_once("import ").unwrap_or_default();
    let package =
        package.strip_prefix("from ").map(|name| format!("{}.", name.trim())).unwrap_or_default();
    for imported in names.split(',').map(|name| name.trim_matches([' ', '(', ')'])) {
        let (name, bound) = imported.split_once(" as ").unwrap_or((imported, imported));
        let (module, bound) = (format!("{package}{}", name.trim()), bound.trim());
        let expected = if bound == "F" { "torch.nn.functional" } else { bound };
        if is_among(bound, "F torch math warnings") && module != expected {
            bail!(
                Load,
                "it imports {module} as {bound}, but {bound} always means {expected} here."
            );
        }
    }
    Ok(())
}

/// Refuses `x.view(dtype)`. To the compiler a dtype is an integer, which it would take for a size.
pub(super) fn check_views(source: &str) -> Result<()> {
    let pattern = |text| Regex::new(text).expect("the patterns here are valid");
    let is_dtype = |text: &str| {
        text.ends_with(".dtype")
            || text.strip_prefix("torch.").is_some_and(|name| DType::named(name).is_some())
    };
    let assignments = pattern(r"(?m)^\s*(\w+)\s*=\s*(\S+)\s*$");
    let assignments = assignments.captures_iter(source).map(|found| found.extract().1);
    let variables: Vec<_> =
        assignments.filter(|[_, value]| is_dtype(value)).map(|[name, _]| name).collect();
    for found in pattern(r"\.view\(\s*((?:[\w.\[\]]|\(\))+)[\s,]*\)").captures_iter(source) {
        if is_dtype(&found[1]) || variables.contains(&&found[1]) {
            bail!(
                Load,
                "view cannot take a dtype in TorchScript. Convert the values with to(dtype)."
            );
        }
    }
    Ok(())
}

/// Refuses the tensor methods that Python wraps, where the operator would give something else.
pub(super) fn check_method(node: &Node) -> Result<()> {
    let is_true =
        |flag| node.argument(flag).and_then(|flag| flag.constant()?.as_bool()) == Some(true);
    let remedy = match node.kind() {
        "aten::stft" if node.argument("center").is_none() => {
            "would not centre its frames. Call torch.stft"
        }
        "aten::unique_consecutive" if !(is_true("return_inverse") && is_true("return_counts")) => {
            "would return three tensors. Pass True for both return_inverse and return_counts"
        }
        _ => return Ok(()),
    };
    if !node.source_text()?.starts_with("torch.ops.") {
        bail!(Load, "{} {remedy}.", node.kind().trim_start_matches("aten::"));
    }
    Ok(())
}
