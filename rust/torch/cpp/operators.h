// Calls libtorch's operators, adds ours, and puts hooks around those of the interpreter.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/jit/runtime/operator.h>

#include "common.h"

namespace torchscope {

// `body` reads its arguments from the top of the stack. It returns null and a message to fail.
inline void register_operator(rust::Str schema, bool is_pure, size_t id,
                              rust::Fn<std::unique_ptr<IValue>(size_t, const Values&, rust::String&)> body) {
  size_t arity = torch::jit::parseSchema(std::string(schema)).arguments().size();
  auto operation = [=](Values& stack) {
    rust::String error;
    auto result = body(id, stack, error);
    if (!result) throw std::runtime_error(std::string(error));
    torch::jit::drop(stack, arity);
    stack.push_back(std::move(*result));
  };
  auto analysis = is_pure ? c10::AliasAnalysisKind::FROM_SCHEMA : c10::AliasAnalysisKind::CONSERVATIVE;
  torch::jit::registerOperator(torch::jit::Operator(std::string(schema), operation, analysis));
}

// Finds the number of inputs at the top of the stack, and the inputs below it. It returns false and a message to fail.
using VariadicBody = rust::Fn<bool(size_t, Values&, rust::String&)>;

inline void run_variadic(VariadicBody body, size_t id, Values& stack) {
  rust::String error;
  if (!body(id, stack, error)) throw std::runtime_error(std::string(error));
}

inline void register_variadic(rust::Str kind, size_t id, VariadicBody body) {
  auto operation = [=](Values& stack) { run_variadic(body, id, stack); };
  torch::jit::registerOperator(
      torch::jit::Operator(std::string(kind) + "(...) -> ...", operation, c10::AliasAnalysisKind::CONSERVATIVE));
}

// Only for the interpreter. The dispatcher keeps its own kernel.
inline void replace_overload(rust::Str kind, rust::Str overload, size_t id, VariadicBody body) {
  auto handle =
      c10::Dispatcher::singleton().findSchemaOrThrow(std::string(kind).c_str(), std::string(overload).c_str());
  auto operation = [=, arity = int64_t(handle.schema().arguments().size())](Values& stack) {
    stack.emplace_back(arity);
    run_variadic(body, id, stack);
  };
  *torch::jit::findOperatorFor(handle.operator_name()) = torch::jit::Operator(handle, operation);
}

// Gets its id and the interpreter's stack, and returns null or a string to fail with.
using Hook = rust::Fn<std::unique_ptr<IValue>(size_t, const Values&)>;

// Runs each overload for which `choose` returns an id other than 0 between the two hooks.
inline void intercept_operators(rust::Fn<size_t(const c10::FunctionSchema&)> choose, Hook before, Hook after) {
  using torch::jit::Operator;
  for (const auto& overload : torch::jit::getAllOperators()) {
    size_t id = overload->hasOperation() && !overload->schema().is_vararg() ? choose(overload->schema()) : 0;
    if (id == 0) continue;
    auto schema = overload->schema();
    auto hooked = [=, original = overload->getOperation()](Values& stack) mutable {
      if (auto error = before(id, stack)) throw std::runtime_error(error->toStringRef());
      original(stack);
      if (auto error = after(id, stack)) throw std::runtime_error(error->toStringRef());
    };
    // Replaced in place, because the order of overloads decides which one a call matches.
    *overload = overload->isC10Op() ? Operator(*c10::Dispatcher::singleton().findSchema(schema.operator_name()), hooked)
                                    : Operator(schema.name(), schema.overload_name(), schema.arguments(),
                                               schema.returns(), hooked, schema.aliasAnalysis());
  }
}

// Null if there is none. This takes the name as text, as a symbol would stay for good.
inline std::unique_ptr<c10::FunctionSchema> find_schema(rust::Str name, rust::Str overload) {
  auto handle = c10::Dispatcher::singleton().findSchema({std::string(name), std::string(overload)});
  return handle ? own(handle->schema()) : nullptr;
}

// Whether PyTorch generates the code that allocates the operator's results.
inline bool is_structured(const c10::FunctionSchema& schema) {
  auto handle = c10::Dispatcher::singleton().findSchema(schema.operator_name());
  return handle && handle->hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutogradNonFunctional);
}

using OperatorHandle = c10::OperatorHandle;

inline std::unique_ptr<OperatorHandle> find_operator(rust::Str name, rust::Str overload) {
  return own(c10::Dispatcher::singleton().findSchemaOrThrow(std::string(name).c_str(), std::string(overload).c_str()));
}

inline void call_operator(const OperatorHandle& handle, Values& stack) { handle.callBoxed(stack); }

}  // namespace torchscope
