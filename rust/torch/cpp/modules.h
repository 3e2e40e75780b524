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
inline size_t record_size(Archive& archive, rust::Str name) { return archive.getRecordSize(std::string(name)); }
inline void read_record_into(Archive& archive, rust::Str name, uint8_t* data, size_t size) {
  archive.getRecord(std::string(name), data, size);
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

enum class Meaning : uint8_t { Unknown, Namespace, Constant, Exception, Operator, Functions, Refused };

// Says what a dotted name in compiled source stands for, and returns what goes with that: the
// constant, the operator's name, the source of each overload, or the reason.
using Lookup = rust::Fn<std::unique_ptr<IValue>(rust::Str, Meaning&)>;

struct Namespace final : torch::jit::SugaredValue {
  Lookup lookup;
  torch::jit::CompilationUnit& unit;
  torch::jit::ResolverPtr globals;
  std::string prefix;

  Namespace(Lookup lookup, torch::jit::CompilationUnit& unit, torch::jit::ResolverPtr globals, std::string prefix)
      : lookup(lookup), unit(unit), globals(std::move(globals)), prefix(std::move(prefix)) {}
  std::string kind() const override { return "module"; }

  torch::jit::SugaredValuePtr attr(const torch::jit::SourceRange& where, torch::jit::GraphFunction& function,
                                   const std::string& name) override {
    using namespace torch::jit;
    auto meaning = Meaning::Unknown;
    auto detail = lookup(prefix + name, meaning);
    switch (meaning) {
      case Meaning::Namespace:
        return std::make_shared<Namespace>(lookup, unit, globals, prefix + name + ".");
      case Meaning::Constant:
        return std::make_shared<SimpleValue>(function.graph()->insertConstant(*detail));
      case Meaning::Exception:
        return std::make_shared<ExceptionValue>(name);
      case Meaning::Operator:
        return builtin(Symbol::fromQualString(detail->toStringRef()));
      case Meaning::Functions:
        return std::make_shared<FunctionValue>(define(name, detail->toListRef()));
      case Meaning::Refused:
        throw ErrorReport(where) << detail->toStringRef();
      default:
        return nullptr;
    }
  }

  static torch::jit::SugaredValuePtr builtin(c10::Symbol symbol) {
    if (symbol == c10::prim::fork || symbol == c10::prim::annotate || symbol == c10::prim::isinstance) {
      return torch::jit::SpecialFormValue::create(symbol);
    }
    return std::make_shared<torch::jit::BuiltinFunction>(symbol, std::nullopt);
  }

  // Compiles each overload when it is first used.
  std::vector<torch::jit::StrongFunctionPtr> define(const std::string& name, c10::ArrayRef<IValue> sources) {
    std::shared_ptr<torch::jit::CompilationUnit> borrowed(&unit, [](void*) {});
    std::vector<torch::jit::StrongFunctionPtr> overloads;
    for (const auto& source : sources) {
      c10::QualifiedName scope("__torch__." + prefix + "overload" + std::to_string(overloads.size()));
      c10::QualifiedName function(scope, name);
      if (!unit.find_function(function)) unit.define(scope, source.toStringRef(), globals, nullptr);
      overloads.emplace_back(borrowed, unit.find_function(function));
    }
    return overloads;
  }
};

struct Globals final : torch::jit::Resolver, std::enable_shared_from_this<Globals> {
  Lookup lookup;
  torch::jit::CompilationUnit& unit;

  Globals(Lookup lookup, torch::jit::CompilationUnit& unit) : lookup(lookup), unit(unit) {}
  torch::jit::SugaredValuePtr resolveValue(const std::string& name, torch::jit::GraphFunction& function,
                                           const torch::jit::SourceRange& where) override {
    return Namespace(lookup, unit, shared_from_this(), "").attr(where, function, name);
  }
};

inline std::unique_ptr<Module> compile(rust::Str source, Lookup lookup) {
  Module module(c10::QualifiedName("__torch__.Compiled"));
  module.register_attribute("training", c10::BoolType::get(), false);
  module.define(std::string(source), std::make_shared<Globals>(lookup, *module._ivalue()->compilation_unit()));
  return own(module);
}

inline std::unique_ptr<IValue> module_object(const Module& module) { return own<IValue>(module._ivalue()); }
inline void set_field(const IValue& object, rust::Str name, const IValue& value) {
  object.toObjectRef().setAttr(std::string(name), value);
}
inline void add_attribute(const IValue& module, rust::Str name, const RawTensor& tensor) {
  Module(module.toObject()).register_attribute(std::string(name), c10::TensorType::get(), tensor);
}
inline std::unique_ptr<IValue> add_submodule(const IValue& module, rust::Str name) {
  Module child("__torch__.Submodule", module.toObject()->compilation_unit(), /*shouldMangle=*/true);
  Module(module.toObject()).register_module(std::string(name), child);
  return module_object(child);
}

inline const std::vector<Function>& methods(const Module& module) { return module.type()->methods(); }

inline const std::vector<Function>& pre_hooks(const Module& module) { return module.type()->getForwardPreHooks(); }
inline const std::vector<Function>& post_hooks(const Module& module) { return module.type()->getForwardHooks(); }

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

// Copies the function's body to before `call`, whose inputs are its arguments.
inline const GraphValue& insert_body(const Node& call, const Function& function) {
  torch::jit::WithInsertPoint here(edit(call));
  auto body = torch::jit::toGraphFunction(*function).optimized_graph();
  return *torch::jit::insertGraph(*edit(call)->owningGraph(), *body, edit(call)->inputs()).at(0);
}

// What a C++ class's object would save, or null for any other value.
inline std::unique_ptr<IValue> native_state(const IValue& value) {
  auto* save = value.isCustomClass() ? value.toObjectRef().type()->findMethod("__getstate__") : nullptr;
  return save ? own((*save)({value})) : nullptr;
}

}  // namespace torchscope
