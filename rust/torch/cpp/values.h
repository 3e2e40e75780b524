// Builds and takes apart TorchScript values, types and schemas.
#pragma once

#include <ATen/core/enum_type.h>
#include <ATen/core/function_schema.h>
#include <ATen/core/jit_type.h>

#include <sstream>

#include "common.h"

namespace torchscope {

enum class Tag : uint8_t {
  None,
  Tensor,
  Bool,
  Int,
  Double,
  Complex,
  String,
  List,
  Tuple,
  Dict,
  Device,
  Enum,
  Object,
  Future,
  Other
};

inline Tag tag(const IValue& value) {
  if (value.isTensor()) return value.toTensor().defined() ? Tag::Tensor : Tag::None;
  if (value.isNone()) return Tag::None;
  if (value.isBool()) return Tag::Bool;
  if (value.isInt()) return Tag::Int;
  if (value.isDouble()) return Tag::Double;
  if (value.isComplexDouble()) return Tag::Complex;
  if (value.isString()) return Tag::String;
  if (value.isList()) return Tag::List;
  if (value.isTuple()) return Tag::Tuple;
  if (value.isGenericDict()) return Tag::Dict;
  if (value.isDevice()) return Tag::Device;
  if (value.isEnum()) return Tag::Enum;
  if (value.isObject()) return Tag::Object;
  return value.isFuture() ? Tag::Future : Tag::Other;
}

using Owned = std::unique_ptr<IValue>;

inline Owned copy(const IValue& value) { return own(value); }
inline Owned deep_copy(const IValue& value) { return own(value.deepcopy()); }
inline Owned none() { return own(IValue()); }
inline Owned from_tensor(const RawTensor& tensor) { return own<IValue>(tensor); }
inline Owned from_bool(bool value) { return own<IValue>(value); }
inline Owned from_int(int64_t value) { return own<IValue>(value); }
inline Owned from_ints(Sizes values) { return own<IValue>(c10::IntArrayRef(values.data(), values.size())); }
inline Owned from_double(double value) { return own<IValue>(value); }
inline Owned from_complex(double real, double imaginary) { return own<IValue>(c10::complex<double>(real, imaginary)); }
inline Owned from_string(Bytes text) { return own<IValue>(string(text)); }
inline Owned from_device(int8_t index) { return own<IValue>(device(index)); }

inline Owned list(const Type& element, const Values& items) {
  c10::impl::GenericList list(element);
  list.reserve(items.size());
  for (const auto& item : items) list.push_back(item);
  return own<IValue>(list);
}
inline Owned tuple(const Values& items) { return own<IValue>(c10::ivalue::Tuple::create(items)); }
inline Owned named_tuple(const Type& type, const Values& items) {
  return own<IValue>(c10::ivalue::Tuple::createNamed(items, type->expect<c10::TupleType>()));
}
// Keys and values alternate in `items`.
inline Owned dict(const Type& key, const Type& value, const Values& items) {
  c10::impl::GenericDict dict(key, value);
  for (size_t i = 0; i + 1 < items.size(); i += 2) dict.insert_or_assign(items[i], items[i + 1]);
  return own<IValue>(dict);
}
inline Owned enum_member(const Type& type, size_t index) {
  auto enumeration = type->expect<c10::EnumType>();
  auto [name, value] = enumeration->enumNamesValues().at(index);
  return own(IValue(c10::make_intrusive<c10::ivalue::EnumHolder>(enumeration, name, value)));
}

inline void push(Values& values, Owned value) { values.push_back(std::move(*value)); }
inline Owned pop(Values& values) {
  auto last = own(std::move(values.back()));
  values.pop_back();
  return last;
}
inline void swap_stacks(Values& first, Values& second) { first.swap(second); }

inline const RawTensor& to_tensor(const IValue& value) { return value.toTensor(); }
inline bool to_bool(const IValue& value) { return value.toBool(); }
inline int64_t to_int(const IValue& value) { return value.toInt(); }
inline double to_double(const IValue& value) { return value.toDouble(); }
inline std::array<double, 2> to_complex(const IValue& value) {
  return {value.toComplexDouble().real(), value.toComplexDouble().imag()};
}
inline Bytes to_bytes(const IValue& value) { return bytes(value.toStringRef()); }
inline int8_t to_device(const IValue& value) { return device_index(value.toDevice()); }
inline size_t identity(const IValue& value) {
  if (value.isTensor()) return reinterpret_cast<size_t>(value.unsafeToTensorImpl());
  return value.isPtrType() ? reinterpret_cast<size_t>(value.internalToPointer()) : 0;
}
inline size_t references(const IValue& value) { return value.use_count(); }
inline size_t length(const IValue& value) {
  if (value.isString()) return value.toStringRef().size();
  if (value.isList()) return value.toListRef().size();
  return value.isGenericDict() ? value.toGenericDict().size() : 0;
}
inline const IValue& list_item(const IValue& list, size_t index) { return list.toListRef()[index]; }
inline rust::String repr(const IValue& value) {
  std::ostringstream text;
  text << value;
  return rust::String::lossy(text.str());
}

// The elements, the alternating keys and values, the fields, an enum's name and value, or a
// future's result.
inline std::unique_ptr<Values> parts(const IValue& value) {
  if (value.isList()) return own(value.toListRef().vec());
  if (value.isTuple()) return own(value.toTupleRef().elements().vec());
  if (value.isObject()) return own(value.toObjectRef().slots());
  if (value.isEnum()) return own(Values{value.toEnumHolder()->name(), value.toEnumHolder()->value()});
  if (value.isFuture()) return own(Values{value.toFuture()->value()});
  Values items;
  if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) items.insert(items.end(), {entry.key(), entry.value()});
  }
  return own(std::move(items));
}

inline Owned field(const IValue& object, rust::Str name) {
  return own(object.toObjectRef().getAttr(std::string(name)));
}

inline std::unique_ptr<Type> type_of(const IValue& value) {
  return own(value.isTensor() ? c10::TensorType::get() : value.type());
}
inline std::unique_ptr<Type> without_shapes(const Type& type) { return own(c10::unshapedType(type)); }
inline std::unique_ptr<Type> any_type() { return own<Type>(c10::AnyType::get()); }
inline std::unique_ptr<Type> tensor_type() { return own<Type>(c10::TensorType::get()); }
inline std::unique_ptr<Type> named_tuple_type(rust::Slice<const rust::String> names) {
  return own<Type>(c10::TupleType::createNamed(c10::QualifiedName("NamedTuple"),
                                               std::vector<std::string>(names.begin(), names.end()),
                                               std::vector<Type>(names.size(), c10::TensorType::get())));
}
inline std::unique_ptr<Type> any_list_type() { return own<Type>(c10::ListType::create(c10::AnyType::get())); }
inline std::unique_ptr<Type> copy_type(const Type& type) { return own(type); }
inline rust::Str type_kind(const Type& type) { return c10::typeKindToString(type->kind()); }
inline rust::String annotation(const Type& type) { return rust::String::lossy(type->annotation_str()); }
inline size_t contained_count(const Type& type) { return type->containedTypes().size(); }
inline const Type& contained(const Type& type, size_t index) { return type->containedTypes()[index]; }
inline bool is_subtype(const Type& type, const Type& of) { return type->isSubtypeOf(*of); }
inline bool is_module(const Type& type) { return type->is_module(); }

// The names of a named tuple's fields, a class's attributes or an enum's members.
inline rust::Vec<rust::String> member_names(const Type& type) {
  rust::Vec<rust::String> names;
  if (auto* tuple = type->castRaw<c10::TupleType>(); tuple && tuple->schema()) {
    for (const auto& field : tuple->schema()->arguments()) names.push_back(rust::String::lossy(field.name()));
  } else if (auto* type_class = type->castRaw<c10::ClassType>()) {
    for (const auto& field : type_class->getAttributes()) names.push_back(rust::String::lossy(field.getName()));
  } else if (auto* enumeration = type->castRaw<c10::EnumType>()) {
    for (const auto& member : enumeration->enumNamesValues()) names.push_back(rust::String::lossy(member.first));
  }
  return names;
}

using Schema = c10::FunctionSchema;
using Parameter = c10::Argument;

inline const std::string& schema_name(const Schema& schema) { return schema.name(); }
inline const std::string& overload_name(const Schema& schema) { return schema.overload_name(); }
inline size_t fixed_length(const Parameter& parameter) { return parameter.N().value_or(0); }
inline bool is_variadic(const Schema& schema) { return schema.is_vararg() || schema.is_varret(); }
inline bool declares_effects(const Schema& schema) {
  return schema.aliasAnalysis() == c10::AliasAnalysisKind::FROM_SCHEMA ||
         schema.aliasAnalysis() == c10::AliasAnalysisKind::PURE_FUNCTION;
}
inline const std::vector<Parameter>& parameters(const Schema& schema) { return schema.arguments(); }
inline const std::vector<Parameter>& returns(const Schema& schema) { return schema.returns(); }
inline const std::string& parameter_name(const Parameter& parameter) { return parameter.name(); }
inline const Type& parameter_type(const Parameter& parameter) { return parameter.type(); }
inline Owned default_value(const Parameter& parameter) {
  return parameter.default_value() ? own(*parameter.default_value()) : nullptr;
}
inline bool is_aliased(const Parameter& parameter) { return parameter.alias_info(); }
inline bool is_written(const Parameter& parameter) {
  return parameter.alias_info() && parameter.alias_info()->isWrite();
}

}  // namespace torchscope
