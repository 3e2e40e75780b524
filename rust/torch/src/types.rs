//! TorchScript types and method schemas.

use std::fmt;

use cxx::UniquePtr;

use crate::Value;
use crate::bridge::{self, Parameter, Schema, Type};

// SAFETY: a type does not change once its module is loaded, and counts references atomically.
unsafe impl Send for Type {}
// SAFETY: as above.
unsafe impl Sync for Type {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeKind {
    Any,
    None,
    Tensor,
    Bool,
    Int,
    Float,
    Complex,
    Number,
    String,
    Device,
    List,
    Tuple,
    Dict,
    Optional,
    Union,
    Enum,
    Other,
}

impl Type {
    pub fn any() -> UniquePtr<Self> {
        bridge::any_type()
    }

    pub fn tensor() -> UniquePtr<Self> {
        bridge::tensor_type()
    }

    /// A named tuple for a reply, which reads only its names. libtorch allows no `Any` in one.
    pub fn named_tuple(names: &[String]) -> crate::Result<UniquePtr<Self>> {
        Ok(bridge::named_tuple_type(names)?)
    }

    pub fn list_of_any() -> UniquePtr<Self> {
        bridge::any_list_type()
    }

    pub fn to_owned(&self) -> UniquePtr<Self> {
        bridge::copy_type(self)
    }

    /// The same type, with no claim about the shapes or dtypes of the tensors in it.
    pub fn without_shapes(&self) -> crate::Result<UniquePtr<Self>> {
        Ok(bridge::without_shapes(self)?)
    }

    pub fn kind(&self) -> TypeKind {
        match bridge::type_kind(self) {
            "TensorType" => TypeKind::Tensor,
            "AnyType" => TypeKind::Any,
            "NoneType" => TypeKind::None,
            "BoolType" => TypeKind::Bool,
            "IntType" | "SymIntType" => TypeKind::Int,
            "FloatType" => TypeKind::Float,
            "ComplexType" => TypeKind::Complex,
            "NumberType" => TypeKind::Number,
            "StringType" => TypeKind::String,
            "DeviceObjType" => TypeKind::Device,
            "ListType" => TypeKind::List,
            "TupleType" => TypeKind::Tuple,
            "DictType" => TypeKind::Dict,
            "OptionalType" => TypeKind::Optional,
            "UnionType" => TypeKind::Union,
            "EnumType" => TypeKind::Enum,
            _ => TypeKind::Other,
        }
    }

    /// The types of the elements, of the key and the value, or of the alternatives.
    pub fn contained(&self) -> Vec<&Self> {
        (0..bridge::contained_count(self)).map(|index| bridge::contained(self, index)).collect()
    }

    /// The names of a named tuple's fields, a class's attributes or an enum's members.
    pub fn member_names(&self) -> Vec<String> {
        bridge::member_names(self)
    }

    pub fn is_subtype_of(&self, other: &Self) -> bool {
        bridge::is_subtype(self, other)
    }

    pub fn is_module(&self) -> bool {
        bridge::is_module(self)
    }

    /// Whether the type leaves open how deep its values nest, as `Any` and interfaces do.
    pub fn is_open(&self) -> bool {
        matches!(bridge::type_kind(self), "AnyType" | "InterfaceType" | "AnyClassType")
            || self.contained().into_iter().any(Self::is_open)
    }

    /// Whether a value of this type may be an object, or hold one.
    pub fn has_objects(&self) -> bool {
        matches!(
            bridge::type_kind(self),
            "ClassType" | "AnyType" | "InterfaceType" | "AnyClassType"
        ) || self.contained().into_iter().any(Self::has_objects)
    }

    /// Whether a value of this type, or anything in it, can be changed in place.
    pub fn is_mutable(&self) -> bool {
        match self.kind() {
            TypeKind::Tensor
            | TypeKind::List
            | TypeKind::Dict
            | TypeKind::Any
            | TypeKind::Other => true,
            TypeKind::Tuple | TypeKind::Optional | TypeKind::Union => {
                self.contained().into_iter().any(Self::is_mutable)
            }
            _ => false,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&bridge::annotation(self).replace("__torch__.", ""))
    }
}

impl Schema {
    /// The schema of an operator such as `aten::add`, if the interpreter has that overload.
    pub fn find(name: &str, overload: &str) -> Option<UniquePtr<Self>> {
        bridge::find_schema(name, overload).ok().filter(|schema| !schema.is_null())
    }

    /// Such as `Tensor`. It is empty for the default one.
    pub fn overload(&self) -> &str {
        bridge::overload_name(self).to_str().unwrap_or_default()
    }

    /// Such as `aten::add`, without the overload.
    pub fn name(&self) -> &str {
        bridge::schema_name(self).to_str().unwrap_or_default()
    }

    /// Whether it takes or returns any number of values.
    pub fn is_variadic(&self) -> bool {
        bridge::is_variadic(self)
    }

    /// Whether the schema is meant to mark every argument that the operator writes to.
    pub fn declares_effects(&self) -> bool {
        bridge::declares_effects(self)
    }

    /// Whether the operator is a structured kernel, whose results PyTorch's own code allocates.
    pub fn is_structured(&self) -> bool {
        bridge::is_structured(self)
    }

    pub fn parameters(&self) -> impl ExactSizeIterator<Item = &Parameter> {
        bridge::parameters(self).iter()
    }

    pub fn returns(&self) -> impl Iterator<Item = &Parameter> {
        bridge::returns(self).iter()
    }
}

impl Parameter {
    pub fn name(&self) -> &str {
        bridge::parameter_name(self).to_str().unwrap_or_default()
    }

    pub fn type_of(&self) -> &Type {
        bridge::parameter_type(self)
    }

    /// The 2 of `int[2]`.
    pub fn fixed_length(&self) -> Option<usize> {
        Some(bridge::fixed_length(self)).filter(|&length| length > 0)
    }

    pub fn default_value(&self) -> Option<Value> {
        Value::unless_null(bridge::default_value(self))
    }

    pub fn is_aliased(&self) -> bool {
        bridge::is_aliased(self)
    }

    pub fn is_written(&self) -> bool {
        bridge::is_written(self)
    }
}
