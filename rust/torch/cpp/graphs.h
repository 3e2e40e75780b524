// Reads and edits TorchScript's intermediate representation, and runs it.
#pragma once

#include <c10/core/InferenceMode.h>
#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/dead_code_elimination.h>
#include <torch/csrc/jit/passes/lower_tuples.h>
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <algorithm>
#include <sstream>

#include "common.h"

namespace torchscope {

using Graph = std::shared_ptr<torch::jit::Graph>;
using Block = torch::jit::Block;
using Node = torch::jit::Node;
using GraphValue = torch::jit::Value;
using Code = torch::jit::Code;

// Rust holds shared references into a graph that one thread owns and edits.
template <typename T>
T* edit(const T& part) {
  return const_cast<T*>(&part);
}

inline const Block& body(const Graph& graph) { return *graph->block(); }
inline const Node& entry(const Block& block) { return *block.param_node(); }
// The nodes of a block form a ring through its exit.
inline const Node& exit(const Block& block) { return *block.return_node(); }
inline const Node& next(const Node& node) { return *node.next(); }
inline const Block& owning_block(const Node& node) { return *node.owningBlock(); }

inline rust::Str node_kind(const Node& node) { return node.kind().toQualString(); }
inline size_t input_count(const Node& node) { return node.inputs().size(); }
inline const GraphValue& input(const Node& node, size_t index) { return *node.inputs()[index]; }
inline size_t output_count(const Node& node) { return node.outputs().size(); }
inline const GraphValue& output(const Node& node, size_t index) { return *node.outputs()[index]; }
inline size_t block_count(const Node& node) { return node.blocks().size(); }
inline const Block& block(const Node& node, size_t index) { return *node.blocks()[index]; }
inline bool has_subgraph(const Node& node) { return node.hasAttribute(c10::attr::Subgraph); }
inline const Block& subgraph(const Node& node) { return *node.g(c10::attr::Subgraph)->block(); }
inline const std::string& member_name(const Node& node) { return node.s(c10::attr::name); }
inline int64_t int_attribute(const Node& node, rust::Str name) { return node.i(c10::Symbol::attr(std::string(name))); }
inline bool is_random(const Node& node) { return node.isNondeterministic(); }
inline bool has_side_effects(const Node& node) { return node.hasSideEffects(); }
inline rust::String source_text(const Node& node) { return rust::String::lossy(node.sourceRange().text().str()); }
inline bool has_schema(const Node& node) { return node.maybeSchema(); }
inline const c10::FunctionSchema& node_schema(const Node& node) { return node.schema(); }

inline const Node& producer(const GraphValue& operand) { return *operand.node(); }
inline const Type& graph_value_type(const GraphValue& operand) { return operand.type(); }
inline size_t use_count(const GraphValue& operand) { return operand.uses().size(); }
inline const Node& user(const GraphValue& operand, size_t index) { return *operand.uses()[index].user; }
inline size_t use_position(const GraphValue& operand, size_t index) { return operand.uses()[index].offset; }
inline std::unique_ptr<IValue> constant(const GraphValue& operand) {
  auto value = torch::jit::toIValue(&operand);
  return value ? own(*value) : nullptr;
}

// The new node's errors point at the source of `origin`.
inline const Node& insert_node(const Node& before, rust::Str kind, const Node& origin) {
  auto* node = edit(before)->owningGraph()->create(c10::Symbol::fromQualString(std::string(kind)), 0);
  return *node->copyMetadata(edit(origin))->insertBefore(edit(before));
}
inline const GraphValue& insert_constant(const Node& before, const IValue& value) {
  torch::jit::WithInsertPoint here(edit(before));
  return *edit(before)->owningGraph()->insertConstant(value);
}
inline const Block& add_block(const Node& node) { return *edit(node)->addBlock(); }
inline void set_member_name(const Node& node, rust::Str name) { edit(node)->s_(c10::attr::name, std::string(name)); }
inline void set_source_text(const Node& node, rust::Str text) {
  edit(node)->setSourceRange({std::make_shared<torch::jit::Source>(std::string(text) + "\n"), 0, text.size()});
}
inline void add_input(const Node& node, const GraphValue& operand) { edit(node)->addInput(edit(operand)); }
inline const GraphValue& add_output(const Node& node, const Type& type) {
  return *edit(node)->addOutput()->setType(c10::unshapedType(type));
}
inline void replace_input(const Node& node, size_t index, const GraphValue& operand) {
  edit(node)->replaceInput(index, edit(operand));
}
inline void replace_uses(const GraphValue& operand, const GraphValue& with) {
  edit(operand)->replaceAllUsesWith(edit(with));
}
inline void remove_inputs(const Node& node) { edit(node)->removeAllInputs(); }
inline void destroy(Node* node) { node->destroy(); }

inline void fold_scalars(Graph& graph) { torch::jit::ConstantPropagationImmutableTypes(graph); }
inline void canonicalize(Graph& graph) {
  torch::jit::LowerSimpleTuples(graph);
  torch::jit::runRequiredPasses(graph);
}
inline void remove_dead_code(Graph& graph) { torch::jit::EliminateDeadCode(graph); }

inline std::unique_ptr<Code> emit(const Graph& graph, rust::Str name) {
  torch::jit::runRequiredPasses(graph);
  return std::make_unique<Code>(graph, std::string(name));
}

// Forked tasks run on the spot, so none outlives its call or needs threads of its own.
inline void run(const Code& code, Values& stack) {
  c10::InferenceMode whatever_the_last_call_left;
  torch::jit::InterpreterState(code, [](const std::function<void()>& task) { task(); }).run(stack);
}

// A graph of one node's copy. `given` has the address of each value that the node takes from outside.
inline std::unique_ptr<Graph> isolate(const Node& node, rust::Slice<const size_t> given) {
  auto graph = std::make_shared<torch::jit::Graph>();
  auto input_for = [&](GraphValue* operand) {
    auto position = std::find(given.begin(), given.end(), reinterpret_cast<size_t>(operand)) - given.begin();
    return graph->inputs().at(position)->setType(operand->type());
  };
  for (size_t i = 0; i < given.size(); i++) graph->addInput();
  for (auto* output : graph->appendNode(graph->createClone(edit(node), input_for))->outputs()) {
    graph->registerOutput(output);
  }
  return own(graph);
}

// What the interpreter would run for a node, and the frames that it would show for a failure.
struct Operation {
  mutable torch::jit::Operation body;
  std::vector<torch::jit::StackEntry> frames;
};

inline std::unique_ptr<Operation> operation_of(const Node& node, rust::Str method) {
  auto operation = own(Operation{node.getOperation(), {}});
  std::string function(method);
  if (node.callstack()) {
    for (const auto& [callee, range, _] : (*node.callstack())->vec()) {
      operation->frames.push_back({function, range});
      function = callee ? callee->name() : "";
    }
  }
  operation->frames.push_back({function, node.sourceRange()});
  return operation;
}
inline void run_operation(const Operation& operation, Values& stack) { operation.body(stack); }
inline rust::String traceback(const Operation& operation) {
  std::ostringstream text;
  torch::jit::format_stack_trace(text, operation.frames);
  return rust::String::lossy(text.str());
}

}  // namespace torchscope
