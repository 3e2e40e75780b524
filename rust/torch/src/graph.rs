//! TorchScript graphs, for passes to read and edit.
//!
//! Edits take shared references, because they only add and relink. Whatever frees a node takes
//! `&mut Graph`, so no reference into a graph can dangle.

use std::cell::RefCell;
use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::{iter, ptr};

use cxx::UniquePtr;

use crate::bridge::{self, Block, Code, GraphValue, Node, Schema, Type};
use crate::{Primitive, Result, Stack, Value};

pub struct Graph {
    raw: UniquePtr<bridge::Graph>,
    removed: RefCell<Vec<*const Node>>,
}

impl Graph {
    pub(crate) fn new(raw: UniquePtr<bridge::Graph>) -> Self {
        Self { raw, removed: RefCell::default() }
    }

    pub fn body(&self) -> &Block {
        bridge::body(&self.raw)
    }

    /// Marks a node of this graph for [`Self::sweep`]. By then its outputs may be used only by other
    /// removed nodes, or in the blocks of those that were marked after it.
    pub fn remove(&self, node: &Node) {
        self.removed.borrow_mut().push(node);
    }

    /// Frees the removed nodes, and all code whose results nothing needs.
    pub fn sweep(&mut self) -> Result<()> {
        let (mut removed, mut seen) = (self.removed.take(), HashSet::new());
        removed.retain(|&node| seen.insert(node));
        for &node in &removed {
            // SAFETY: nodes are freed only here and in the passes below, which sweep first.
            bridge::remove_inputs(unsafe { &*node });
        }
        for node in removed.into_iter().rev() {
            // SAFETY: the node is live, is in the list once, and `&mut self` rules out references.
            unsafe { bridge::destroy(node.cast_mut()) }?;
        }
        Ok(bridge::remove_dead_code(self.raw.pin_mut())?)
    }

    /// Evaluates what depends on constant scalars alone, and drops the branches that are not taken.
    pub fn fold_scalars(&mut self) -> Result<()> {
        self.sweep()?;
        Ok(bridge::fold_scalars(self.raw.pin_mut())?)
    }

    /// Makes the changes that the interpreter would make before it runs, and takes apart tuples that are
    /// only built to be unpacked.
    pub fn canonicalize(&mut self) -> Result<()> {
        self.sweep()?;
        Ok(bridge::canonicalize(self.raw.pin_mut())?)
    }

    pub fn emit(self, name: &str) -> Result<Executable> {
        Ok(Executable(bridge::emit(&self.raw, name)?))
    }
}

/// A graph compiled for the interpreter.
pub struct Executable(UniquePtr<Code>);

// SAFETY: code is immutable, and each run has an interpreter state of its own.
unsafe impl Send for Executable {}
// SAFETY: as above.
unsafe impl Sync for Executable {}

impl Executable {
    /// Replaces the arguments, which must match the graph's input types, with the result.
    pub fn run(&self, stack: &mut Stack) -> Result<()> {
        Ok(bridge::run(&self.0, stack.pin_mut())?)
    }
}

impl Block {
    pub fn inputs(&self) -> impl Iterator<Item = &GraphValue> {
        bridge::entry(self).outputs()
    }

    pub fn add_input(&self, of: &Type) -> Result<&GraphValue> {
        bridge::entry(self).add_output(of)
    }

    /// The node before which to insert in order to come first.
    pub fn start(&self) -> &Node {
        bridge::entry(self).next()
    }

    /// The node whose inputs are the block's results.
    pub fn exit(&self) -> &Node {
        bridge::exit(self)
    }

    /// Its own nodes in order, without the one that stands for its inputs.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        bridge::entry(self).followers()
    }

    /// Every node in order, with those of nested blocks and of forked subgraphs.
    pub fn walk(&self) -> Vec<&Node> {
        let mut nodes = Vec::new();
        self.collect(&mut nodes, true);
        nodes
    }

    /// As [`Self::walk`], without forked subgraphs, which copies of a graph may share.
    pub fn own_nodes(&self) -> Vec<&Node> {
        let mut nodes = Vec::new();
        self.collect(&mut nodes, false);
        nodes
    }

    fn collect<'g>(&'g self, nodes: &mut Vec<&'g Node>, with_subgraphs: bool) {
        for node in self.exit().followers() {
            nodes.push(node);
            let subgraph = node.subgraph().filter(|_| with_subgraphs);
            node.blocks().chain(subgraph).for_each(|block| block.collect(nodes, with_subgraphs));
        }
    }
}

impl Node {
    pub fn kind(&self) -> &str {
        bridge::node_kind(self)
    }

    /// The nodes after this one in its block.
    pub fn followers(&self) -> impl Iterator<Item = &Self> {
        let exit = bridge::owning_block(self).exit();
        iter::successors(Some(bridge::next(self)), |node| Some(bridge::next(node)))
            .take_while(move |&node| node != exit)
    }

    /// The node before which to insert in order to come right after this one.
    pub fn next(&self) -> &Self {
        bridge::next(self)
    }

    pub fn inputs(&self) -> impl Iterator<Item = &GraphValue> {
        (0..bridge::input_count(self)).map(|index| bridge::input(self, index))
    }

    pub fn input(&self, index: usize) -> Option<&GraphValue> {
        (index < bridge::input_count(self)).then(|| bridge::input(self, index))
    }

    pub fn outputs(&self) -> impl Iterator<Item = &GraphValue> {
        (0..bridge::output_count(self)).map(|index| bridge::output(self, index))
    }

    /// The output of a node that has exactly one.
    pub fn output(&self) -> Option<&GraphValue> {
        (bridge::output_count(self) == 1).then(|| bridge::output(self, 0))
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        (0..bridge::block_count(self)).map(|index| bridge::block(self, index))
    }

    pub fn subgraph(&self) -> Option<&Block> {
        bridge::has_subgraph(self).then(|| bridge::subgraph(self))
    }

    /// The attribute or method that the node gets, sets or calls.
    pub fn member(&self) -> Result<&str> {
        Ok(bridge::member_name(self)?.to_str().unwrap_or_default())
    }

    pub fn int_attribute(&self, name: &str) -> Result<i64> {
        Ok(bridge::int_attribute(self, name)?)
    }

    pub fn is_random(&self) -> bool {
        bridge::is_random(self).unwrap_or(true)
    }

    /// Whether it acts on more than its arguments, as printing and seeding do.
    pub fn has_side_effects(&self) -> bool {
        bridge::has_side_effects(self).unwrap_or(true)
    }

    /// The part of the source that the node was compiled from.
    pub fn source_text(&self) -> Result<String> {
        Ok(bridge::source_text(self)?)
    }

    pub fn schema(&self) -> Option<&Schema> {
        bridge::has_schema(self).then(|| bridge::node_schema(self))
    }

    /// The input that the operator's schema calls `name`.
    pub fn argument(&self, name: &str) -> Option<&GraphValue> {
        self.input(self.schema()?.parameters().position(|parameter| parameter.name() == name)?)
    }

    /// The inputs that the operator changes in place.
    pub fn written_inputs(&self) -> impl Iterator<Item = &GraphValue> {
        let parameters = self.schema().into_iter().flat_map(Schema::parameters);
        parameters
            .zip(self.inputs())
            .filter(|(parameter, _)| parameter.is_written())
            .map(|(_, operand)| operand)
    }

    /// Inserts a node before this one, and returns its one output. Errors point at `origin`.
    pub fn insert(
        &self,
        kind: &str,
        inputs: &[&GraphValue],
        result: &Type,
        origin: &Self,
    ) -> Result<&GraphValue> {
        self.insert_node_for(kind, inputs, origin)?.add_output(result)
    }

    /// Inserts a node before this one, which has no outputs yet.
    pub fn insert_node(&self, kind: &str, inputs: &[&GraphValue]) -> Result<&Self> {
        self.insert_node_for(kind, inputs, self)
    }

    /// The same, with errors that point at `origin`.
    pub fn insert_node_for(
        &self,
        kind: &str,
        inputs: &[&GraphValue],
        origin: &Self,
    ) -> Result<&Self> {
        let node = bridge::insert_node(self, kind, origin)?;
        inputs.iter().try_for_each(|input| node.add_input(input)).map(|()| node)
    }

    pub fn add_input(&self, operand: &GraphValue) -> Result<()> {
        Ok(bridge::add_input(self, operand)?)
    }

    pub fn add_output(&self, of: &Type) -> Result<&GraphValue> {
        Ok(bridge::add_output(self, of)?)
    }

    pub fn add_block(&self) -> Result<&Block> {
        Ok(bridge::add_block(self)?)
    }

    /// Names the attribute that the node gets.
    pub fn set_member(&self, name: &str) -> Result<()> {
        Ok(bridge::set_member_name(self, name)?)
    }

    /// Sets what a traceback shows for this node.
    pub fn set_source(&self, text: &str) -> Result<()> {
        Ok(bridge::set_source_text(self, text)?)
    }

    /// Inserts, before this node, a primitive that either fails or returns a `bool` for nobody.
    pub fn insert_check(
        &self,
        check: &Primitive,
        inputs: &[&GraphValue],
        origin: &Self,
    ) -> Result<()> {
        self.insert(check.kind(), inputs, self.insert_constant(true)?.type_of(), origin).map(drop)
    }

    pub fn insert_constant(&self, value: impl Into<Value>) -> Result<&GraphValue> {
        Ok(bridge::insert_constant(self, &value.into())?)
    }

    pub fn replace_input(&self, index: usize, operand: &GraphValue) -> Result<()> {
        assert!(index < bridge::input_count(self));
        Ok(bridge::replace_input(self, index, operand)?)
    }
}

impl GraphValue {
    pub fn producer(&self) -> &Node {
        bridge::producer(self)
    }

    pub fn type_of(&self) -> &Type {
        bridge::graph_value_type(self)
    }

    /// Each node that takes this graph value, with the input's position.
    pub fn uses(&self) -> Vec<(&Node, usize)> {
        let one = |index| (bridge::user(self, index), bridge::use_position(self, index));
        (0..bridge::use_count(self)).map(one).collect()
    }

    pub fn sole_user(&self) -> Option<&Node> {
        (bridge::use_count(self) == 1).then(|| bridge::user(self, 0))
    }

    pub fn replace_uses(&self, with: &Self) -> Result<()> {
        Ok(bridge::replace_uses(self, with)?)
    }

    pub fn constant(&self) -> Option<Value> {
        Value::unless_null(bridge::constant(self).ok()?)
    }
}

macro_rules! compare_by_address {
    ($($part:ty),+) => {$(
        impl PartialEq for $part {
            fn eq(&self, other: &Self) -> bool {
                ptr::eq(self, other)
            }
        }

        impl Eq for $part {}

        impl Hash for $part {
            fn hash<H: Hasher>(&self, state: &mut H) {
                ptr::hash(self, state);
            }
        }
    )+};
}

compare_by_address!(Node, GraphValue);
