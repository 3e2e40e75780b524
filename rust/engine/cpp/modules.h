// Loads and compiles modules, and reads their archives.
#pragma once

#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/frontend/resolver.h>
#include <torch/csrc/jit/frontend/sugared_value.h>
#include <torch/csrc/jit/serialization/import.h>

#include "graphs.h"

namespace torchscope {

using Archive = caffe2::serialize::PyTorchStreamReader;

inline std::unique_ptr<Archive> open_archive(Bytes path) { return std::make_unique<Archive>(string(path)); }
inline rust::Vec<rust::String> record_names(Archive& archive) {
  rust::Vec<rust::String> names;
  for (const auto& name : archive.getAllRecords()) names.push_back(rust::String::lossy(name));
  return names;
}
inline std::unique_ptr<std::string> read_record(Archive& archive, rust::Str name) {
  auto [data, size] = archive.getRecord(std::string(name));
  return own(std::string(static_cast<const char*>(data.get()), size));
}

using Module = torch::jit::Module;
using Function = torch::jit::Function*;

inline std::unique_ptr<Module> load(Bytes path, int8_t index) {
  auto unit = std::make_shared<torch::jit::CompilationUnit>();
  try {
    return own(torch::jit::import_ir_module(unit, string(path), device(index)));
  } catch (...) {
    unit->_clear_python_cu();  // Half-loaded classes and their methods keep each other alive.
    throw;
  }
}

// Says what a dotted name in compiled source stands for: null for nothing, None for a namespace,
// "raise" for an exception class, another string for that operator, or any other constant.
using Lookup = rust::Fn<std::unique_ptr<IValue>(rust::Str)>;

struct Namespace final : torch::jit::SugaredValue {
  Lookup lookup;
  std::string prefix;

  Namespace(Lookup lookup, std::string prefix) : lookup(lookup), prefix(std::move(prefix)) {}
  std::string kind() const override { return "module"; }

  torch::jit::SugaredValuePtr find(const std::string& name, torch::jit::GraphFunction& function) {
    using namespace torch::jit;
    auto meaning = lookup(prefix + name);
    if (!meaning) return nullptr;
    if (meaning->isNone()) return std::make_shared<Namespace>(lookup, prefix + name + ".");
    if (!meaning->isString()) return std::make_shared<SimpleValue>(function.graph()->insertConstant(*meaning));
    if (meaning->toStringRef() == "raise") return std::make_shared<ExceptionValue>(name);
    auto symbol = Symbol::fromQualString(meaning->toStringRef());
    if (symbol == prim::fork || symbol == prim::annotate || symbol == prim::isinstance) {
      return SpecialFormValue::create(symbol);
    }
    return std::make_shared<BuiltinFunction>(symbol, std::nullopt);
  }

  torch::jit::SugaredValuePtr attr(const torch::jit::SourceRange& where, torch::jit::GraphFunction& function,
                                   const std::string& name) override {
    auto found = find(name, function);
    return found ? found : SugaredValue::attr(where, function, name);
  }
};

struct Globals final : torch::jit::Resolver {
  Namespace root;

  explicit Globals(Lookup lookup) : root(lookup, "") {}
  torch::jit::SugaredValuePtr resolveValue(const std::string& name, torch::jit::GraphFunction& function,
                                           const torch::jit::SourceRange&) override {
    return root.find(name, function);
  }
};

inline std::unique_ptr<Module> compile(rust::Str source, Lookup lookup) {
  Module module(c10::QualifiedName("__torch__.Compiled"));
  module.register_attribute("training", c10::BoolType::get(), false);
  module.define(std::string(source), std::make_shared<Globals>(lookup));
  return own(module);
}

inline std::unique_ptr<IValue> module_object(const Module& module) { return own<IValue>(module._ivalue()); }
inline void set_field(const IValue& object, rust::Str name, const IValue& value) {
  object.toObjectRef().setAttr(std::string(name), value);
}

inline const std::vector<Function>& methods(const Module& module) { return module.type()->methods(); }

// Every function and method that the module's code defines.
inline std::unique_ptr<std::vector<Function>> functions(const Module& module) {
  auto all = module._ivalue()->compilation_unit()->get_functions();
  std::erase_if(all, [](Function function) { return !function || !function->isGraphFunction(); });
  return own(std::move(all));
}

inline const std::string& function_name(const Function& function) { return function->name(); }
inline const c10::FunctionSchema& function_schema(const Function& function) { return function->getSchema(); }
inline const Block& source_graph(const Function& function) {
  function->ensure_defined();
  return *torch::jit::toGraphFunction(*function).graph()->block();
}
inline std::unique_ptr<Graph> inlined_copy(const Function& function) {
  return own(torch::jit::toGraphFunction(*function).optimized_graph()->copy());
}

// What a C++ class's object would save, or null for any other value.
inline std::unique_ptr<IValue> native_state(const IValue& value) {
  auto* save = value.isCustomClass() ? value.toObjectRef().type()->findMethod("__getstate__") : nullptr;
  return save ? own((*save)({value})) : nullptr;
}

}  // namespace torchscope
