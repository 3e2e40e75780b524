//! The parts of an archive's JSON that running it needs. PyTorch defines it in `torch._export.serde`.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde::de::IgnoredAny;
use torchscope_torch::{DType, Result, bail};

use crate::structure::FieldNames;

/// What every version of the schema has.
#[derive(Deserialize)]
pub struct Versioned {
    pub schema_version: Version,
}

#[derive(Deserialize)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

#[derive(Deserialize)]
pub struct Program {
    pub graph_module: GraphModule,
    /// By a size's expression, such as `2*s0`.
    pub range_constraints: HashMap<String, Range>,
    /// Python expressions that the inputs must satisfy.
    #[serde(default)]
    pub guards_code: Vec<String>,
}

#[derive(Deserialize)]
pub struct Range {
    pub min_val: Option<i128>,
    pub max_val: Option<i128>,
}

#[derive(Deserialize)]
pub struct GraphModule {
    pub graph: Graph,
    pub signature: GraphSignature,
    /// The model itself comes first.
    pub module_call_graph: Vec<ModuleCall>,
    #[serde(default)]
    treespec_namedtuple_fields: HashMap<String, NamedTuple>,
}

impl GraphModule {
    /// The graph's inputs that a call gives, or that were fixed at export.
    pub fn user_inputs(&self) -> impl Iterator<Item = &Argument> {
        let inputs = self.signature.input_specs.iter().zip(&self.graph.inputs);
        inputs
            .filter(|(spec, _)| {
                matches!(spec, InputSpec::UserInput(_) | InputSpec::ConstantInput(_))
            })
            .map(|(_, input)| input)
    }

    pub fn field_names(&self) -> FieldNames {
        let tuples = self.treespec_namedtuple_fields.iter();
        tuples.map(|(name, tuple)| (name.clone(), tuple.field_names.clone())).collect()
    }
}

#[derive(Deserialize)]
struct NamedTuple {
    field_names: Vec<String>,
}

#[derive(Deserialize)]
pub struct ModuleCall {
    pub signature: Option<CallSignature>,
}

#[derive(Deserialize)]
pub struct CallSignature {
    pub in_spec: String,
    pub out_spec: String,
    pub forward_arg_names: Option<Vec<String>>,
}

/// What each of the graph's inputs and outputs is for.
#[derive(Deserialize)]
pub struct GraphSignature {
    pub input_specs: Vec<InputSpec>,
    pub output_specs: Vec<OutputSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputSpec {
    UserInput(IgnoredAny),
    /// An argument that is not a tensor, and was fixed at export.
    ConstantInput(IgnoredAny),
    #[serde(alias = "parameter", alias = "buffer", alias = "tensor_constant")]
    Weight {
        #[serde(alias = "parameter_name", alias = "buffer_name", alias = "tensor_constant_name")]
        path: String,
    },
    /// Orders the operators that have effects. It carries no value.
    Token(IgnoredAny),
    CustomObj {
        custom_obj_name: String,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputSpec {
    UserOutput(IgnoredAny),
    /// The new value of a weight, in a graph whose own operators write nothing.
    #[serde(alias = "buffer_mutation", alias = "parameter_mutation")]
    WeightMutation {
        #[serde(alias = "buffer_name", alias = "parameter_name")]
        path: String,
    },
    Token(IgnoredAny),
    UserInputMutation {
        user_input_name: String,
    },
}

#[derive(Deserialize)]
pub struct Graph {
    pub inputs: Vec<Argument>,
    pub outputs: Vec<Argument>,
    pub nodes: Vec<Node>,
    pub tensor_values: HashMap<String, TensorMeta>,
    pub sym_int_values: HashMap<String, Size>,
}

#[derive(Deserialize)]
pub struct Node {
    /// Such as `torch.ops.aten.add.Tensor` or `_operator.mul`.
    pub target: String,
    pub inputs: Vec<NamedArgument>,
    pub outputs: Vec<Argument>,
    pub metadata: Metadata,
}

impl Node {
    pub fn argument(&self, name: &str) -> Option<&Argument> {
        self.inputs.iter().find(|input| input.name == name).map(|input| &input.arg)
    }
}

#[derive(Deserialize)]
pub struct Metadata {
    pub stack_trace: Option<String>,
}

#[derive(Deserialize)]
pub struct NamedArgument {
    pub name: String,
    pub arg: Argument,
}

#[derive(Deserialize)]
pub enum Argument {
    #[serde(rename = "as_none")]
    None(IgnoredAny),
    #[serde(rename = "as_tensor")]
    Tensor(Named),
    #[serde(rename = "as_tensors")]
    Tensors(Vec<Named>),
    #[serde(rename = "as_int")]
    Int(i64),
    #[serde(rename = "as_ints")]
    Ints(Vec<i64>),
    #[serde(rename = "as_float")]
    Float(Float),
    #[serde(rename = "as_floats")]
    Floats(Vec<Float>),
    #[serde(rename = "as_bool")]
    Bool(bool),
    #[serde(rename = "as_bools")]
    Bools(Vec<bool>),
    #[serde(rename = "as_string")]
    String(String),
    #[serde(rename = "as_strings")]
    Strings(Vec<String>),
    #[serde(rename = "as_complex")]
    Complex { real: Float, imag: Float },
    /// These three hold a [`Self::Name`] or a constant.
    #[serde(rename = "as_sym_int")]
    SymInt(Box<Self>),
    #[serde(rename = "as_sym_float")]
    SymFloat(Box<Self>),
    #[serde(rename = "as_sym_bool")]
    SymBool(Box<Self>),
    #[serde(rename = "as_name")]
    Name(String),
    #[serde(rename = "as_optional_tensor")]
    OptionalTensor(Box<Self>),
    #[serde(
        rename = "as_sym_ints",
        alias = "as_sym_floats",
        alias = "as_sym_bools",
        alias = "as_optional_tensors"
    )]
    List(Vec<Self>),
    #[serde(rename = "as_scalar_type")]
    ScalarType(ScalarType),
    #[serde(rename = "as_memory_format")]
    MemoryFormat(u8),
    #[serde(rename = "as_layout")]
    Layout(u8),
    #[serde(rename = "as_device")]
    Device(DeviceName),
    #[serde(rename = "as_graph")]
    Graph { graph: Box<Graph> },
    #[serde(rename = "as_operator")]
    Operator(String),
    /// What only operators that we refuse by name take.
    #[serde(
        rename = "as_custom_obj",
        alias = "as_nested_tensors",
        alias = "as_int_lists",
        alias = "as_float_lists",
        alias = "as_string_to_argument"
    )]
    Unsupported(IgnoredAny),
}

impl Argument {
    /// The name of the one value that this refers to, unless it is a constant or a list.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Tensor(Named { name }) | Self::Name(name) => Some(name),
            Self::SymInt(inner)
            | Self::SymFloat(inner)
            | Self::SymBool(inner)
            | Self::OptionalTensor(inner) => inner.name(),
            _ => None,
        }
    }

    /// The name of each element of a list, or else its own.
    pub fn names(&self) -> Vec<Option<&str>> {
        match self {
            Self::Tensors(all) => all.iter().map(|tensor| Some(tensor.name.as_str())).collect(),
            Self::List(all) => all.iter().map(Self::name).collect(),
            _ => vec![self.name()],
        }
    }
}

#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

/// JSON has no number for infinity or NaN.
#[derive(Clone, Copy, Deserialize)]
pub enum Float {
    Infinity,
    #[serde(rename = "-Infinity")]
    NegativeInfinity,
    #[serde(rename = "NaN")]
    NotANumber,
    #[serde(untagged)]
    Finite(f64),
}

impl From<Float> for f64 {
    fn from(number: Float) -> Self {
        match number {
            Float::Infinity => Self::INFINITY,
            Float::NegativeInfinity => Self::NEG_INFINITY,
            Float::NotANumber => Self::NAN,
            Float::Finite(number) => number,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub struct ScalarType(u8);

impl ScalarType {
    /// The schema numbers dtypes in its own way.
    pub fn dtype(self) -> Result<DType> {
        Ok(DType(match self.0 {
            code @ 1..=12 => code.cast_signed() - 1,
            13 => DType::BFLOAT16.0,
            28 => 27, // uint16
            29 => 24, // float8_e4m3fn
            30 => 23, // float8_e5m2
            31 => 26, // float8_e4m3fnuz
            32 => 25, // float8_e5m2fnuz
            33 => 44, // float8_e8m0fnu
            34 => 28, // uint32
            35 => 29, // uint64
            code => bail!(Load, "it has the unknown dtype {code}."),
        }))
    }
}

#[derive(PartialEq, Deserialize)]
pub struct DeviceName {
    #[serde(rename = "type")]
    pub kind: String,
}

#[derive(PartialEq, Deserialize)]
pub struct TensorMeta {
    pub dtype: ScalarType,
    pub sizes: Vec<Size>,
    pub strides: Vec<Size>,
    pub storage_offset: Size,
    pub device: DeviceName,
}

#[derive(PartialEq, Deserialize)]
pub enum Size {
    #[serde(rename = "as_int")]
    Fixed(i64),
    /// In the form of SymPy's `srepr`, such as `Mul(Integer(2), Symbol('s0'))`.
    #[serde(rename = "as_expr")]
    Dynamic { expr_str: String, hint: Option<Box<Self>> },
}

impl Size {
    /// What it was in the example. A size that depends on data has none.
    pub fn at_export(&self) -> Option<i64> {
        match self {
            Self::Fixed(size) => Some(*size),
            Self::Dynamic { hint, .. } => hint.as_ref()?.at_export(),
        }
    }
}

/// The index of the weights, or of the constants.
#[derive(Deserialize)]
pub struct Payloads {
    /// By the attribute's dotted path.
    pub config: BTreeMap<String, Payload>,
}

#[derive(PartialEq, Deserialize)]
pub struct Payload {
    /// Weights that share a storage name the same record.
    pub path_name: String,
    pub use_pickle: bool,
    pub tensor_meta: Option<TensorMeta>,
}
