//! Keeps activations channels-last from one convolution to the next, and restores the layout that
//! PyTorch would have given them wherever other code could tell the difference, as `view` can.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use torchscope_torch::{Graph, IValue, Node, Primitive, Result, TypeKind, Value, Wire, bail};

use super::fuse::activation_of;
use super::patterns::{addend, base_kind, constant, has_out, is_in_place};
use crate::kernels::{
    self, CONVOLUTION, LAYOUT_AFTER_CONVOLUTION, Layout, broadcasts_into, fits_both_layouts,
};

pub(super) static RESTORE: Primitive = Primitive {
    schema: "torchscope::restore_layout(Tensor(a) image, int layout) -> Tensor(a)",
    is_pure: true,
    body: |arguments| restore(arguments[0], Layout::of(arguments[1])),
};

/// Restores an operand only if the layout of its operator's result could not be foreseen.
pub(super) static RESTORE_OPERAND: Primitive = Primitive {
    schema: "torchscope::restore_operand(Tensor(a) image, int layout, int of_result) -> Tensor(a)",
    is_pure: true,
    body: |arguments| match Layout::of(arguments[2]) {
        Layout::Unchanged => restore(arguments[0], Layout::of(arguments[1])),
        _ => Ok(arguments[0].into()),
    },
};

pub(super) static LAYOUT_AFTER_ELEMENTWISE: Primitive = Primitive {
    schema: "torchscope::layout_after_elementwise(Tensor first, int first_layout, Tensor second, \
             int second_layout) -> int",
    is_pure: true,
    body: |arguments| {
        let (Some(first), Some(second)) = (arguments[0].as_tensor(), arguments[2].as_tensor())
        else {
            return Ok(Layout::Unchanged.into());
        };
        let [own, other] = [&first, &second].map(|operand| operand.sizes().unwrap_or_default());
        // The first operand orders the dimensions. The second orders those that the first lacks.
        let layout = match (fits_both_layouts(own), fits_both_layouts(other)) {
            (false, _) if second.is_strided() && broadcasts_into(other, own) => {
                Layout::of(arguments[1])
            }
            (true, false) if first.is_row_major() && broadcasts_into(own, other) => {
                Layout::of(arguments[3])
            }
            _ => Layout::Unchanged,
        };
        Ok(layout.into())
    },
};

/// `cat` is channels-last only if all of its inputs are.
pub(super) static LAYOUT_AFTER_CAT: Primitive = Primitive {
    schema: "torchscope::layout_after_cat(int first, int second) -> int",
    is_pure: true,
    body: |arguments| {
        let layouts = [arguments[0], arguments[1]].map(Layout::of);
        let joint = Layout::dense(layouts == [Layout::ChannelsLast; 2]);
        Ok(if layouts.contains(&Layout::Unchanged) { Layout::Unchanged } else { joint }.into())
    },
};

fn restore(image: &IValue, layout: Layout) -> Result<Value> {
    match image.as_tensor() {
        Some(image) => Ok(layout.restore(image)?.into()),
        None => bail!(Execution, "the input is an undefined tensor"),
    }
}

/// The values whose strides may differ from PyTorch's.
#[derive(Default)]
struct Region<'g> {
    /// In the graph's order.
    members: Vec<&'g Wire>,
    /// For each, the wire that carries its [`Layout`].
    layouts: HashMap<&'g Wire, &'g Wire>,
    operands: Vec<Operand<'g>>,
}

/// An input that needs [`RESTORE_OPERAND`].
struct Operand<'g> {
    user: &'g Node,
    position: usize,
    layout: &'g Wire,
    result_layout: &'g Wire,
}

pub(super) fn restore_where_seen(graph: &mut Graph) -> Result<()> {
    let mut region = Region::default();
    for node in graph.body().own_nodes() {
        if let Some(output) = node.output()
            && let Some(layout) = region.layout_after(node)?
        {
            region.layouts.insert(output, layout);
            region.members.push(output);
        }
    }
    region.mark_convolutions()?;
    region.restore_exits(graph)?;
    for Operand { user, position, layout, result_layout } in region.operands {
        let Some(image) = user.input(position) else { continue };
        let inputs = [image, layout, result_layout];
        let restored = user.insert(RESTORE_OPERAND.kind(), &inputs, image.type_of(), user)?;
        user.replace_input(position, restored)?;
    }
    graph.sweep()
}

impl<'g> Region<'g> {
    /// The wire with the layout of the node's result, if that joins the region.
    fn layout_after(&mut self, node: &'g Node) -> Result<Option<&'g Wire>> {
        if node.kind() == CONVOLUTION.kind() {
            return self.layout_after_convolution(node).map(Some);
        }
        if let Some(list) = joined(node) {
            return self.layout_after_cat(list);
        }
        let Some((first, effect)) = layout_source(node) else { return Ok(None) };
        let Some(&layout) = self.layouts.get(first) else { return Ok(None) };
        Ok(Some(match effect {
            Effect::Keeps => layout,
            Effect::Reduces => node.insert_constant(Layout::Contiguous)?,
            Effect::Elementwise => {
                let second =
                    node.argument("other").filter(|other| is_tensor(other)).unwrap_or(first);
                let inputs = [first, layout, second, self.layout_of(second, node)?];
                let result =
                    node.insert(LAYOUT_AFTER_ELEMENTWISE.kind(), &inputs, layout.type_of(), node)?;
                self.note_operands(node, result);
                result
            }
        }))
    }

    fn layout_after_convolution(&self, node: &'g Node) -> Result<&'g Wire> {
        let inputs: Vec<_> = node.inputs().collect();
        let [id, input, addend, _, _] = inputs[..] else { bail!(Internal, "bad arity") };
        let (input_layout, addend_layout) =
            (self.layout_of(input, node)?, self.layout_of(addend, node)?);
        node.replace_input(3, input_layout)?;
        node.replace_input(4, addend_layout)?;
        let inputs = [id, input, addend, input_layout, addend_layout];
        node.insert(LAYOUT_AFTER_CONVOLUTION.kind(), &inputs, id.type_of(), node)
    }

    fn layout_after_cat(&mut self, list: &'g Node) -> Result<Option<&'g Wire>> {
        let layouts: Option<Vec<_>> =
            list.inputs().map(|input| self.layouts.get(input).copied()).collect();
        let mut layouts = layouts.into_iter().flatten();
        let Some(first) = layouts.next() else { return Ok(None) };
        let result = layouts.try_fold(first, |all, one| {
            list.insert(LAYOUT_AFTER_CAT.kind(), &[all, one], all.type_of(), list)
        })?;
        self.note_operands(list, result);
        Ok(Some(result))
    }

    /// A wire, valid at `node`, with the layout of any value.
    fn layout_of(&self, value: &'g Wire, node: &'g Node) -> Result<&'g Wire> {
        self.layouts.get(value).copied().map_or_else(|| node.insert_constant(Layout::Unchanged), Ok)
    }

    fn note_operands(&mut self, user: &'g Node, result_layout: &'g Wire) {
        for (position, input) in user.inputs().enumerate() {
            if let Some(&layout) = self.layouts.get(input) {
                self.operands.push(Operand { user, position, layout, result_layout });
            }
        }
    }

    /// Tells each convolution's kernel what its neighbours are.
    fn mark_convolutions(&self) -> Result<()> {
        for wire in self.members.iter().filter(|wire| wire.producer().kind() == CONVOLUTION.kind())
        {
            let (node, uses) = (wire.producer(), wire.uses());
            let kernel = kernels::find(node.input(0).and_then(Wire::constant).as_deref())?;
            let passes_on = |&(user, _): &_| !self.can_tell(wire, user) && !reads_only_shape(user);
            let follows_member = node.inputs().any(|input| self.layouts.contains_key(input));
            kernel.stands_alone.store(!uses.iter().any(passes_on) && !follows_member, Relaxed);
            let takes_any_dtype = |&(user, _): &(&Node, usize)| {
                user.kind() == CONVOLUTION.kind()
                    || (reads_only_shape(user) && user.kind() != "prim::dtype")
            };
            kernel.feeds_only_convolutions.store(uses.iter().all(takes_any_dtype), Relaxed);
        }
        Ok(())
    }

    /// Gives each user outside the region its operand in PyTorch's layout.
    fn restore_exits(&self, graph: &'g Graph) -> Result<()> {
        let has_user = |wire: &Wire, can_tell: bool| {
            wire.uses().into_iter().any(|(user, _)| self.can_tell(wire, user) == can_tell)
        };
        let exits: Vec<_> =
            self.members.iter().copied().filter(|wire| has_user(wire, true)).collect();
        // A restored value is a copy, so if anything may write to it, all users must get that one.
        let shared: Vec<_> = exits.iter().copied().filter(|wire| has_user(wire, false)).collect();
        let written = graph.written(&shared)?;
        for wire in exits {
            let mut uses = wire.uses();
            uses.retain(|(user, _)| written.contains(wire) || self.can_tell(wire, user));
            let (producer, inputs) = (wire.producer(), [wire, self.layouts[wire]]);
            let restored =
                producer.next().insert(RESTORE.kind(), &inputs, wire.type_of(), producer)?;
            uses.into_iter()
                .try_for_each(|(user, position)| user.replace_input(position, restored))?;
        }
        Ok(())
    }

    /// Whether `user` would behave differently if `wire` had other strides.
    fn can_tell(&self, wire: &Wire, user: &Node) -> bool {
        let is_member =
            |node: &Node| node.output().is_some_and(|output| self.layouts.contains_key(output));
        if user.kind() == "prim::ListConstruct" {
            let cat = user.output().and_then(Wire::sole_user);
            return !cat.is_some_and(|cat| joined(cat).is_some() && is_member(cat));
        }
        // The result of `x += wire` is `x`, in the layout that it has.
        let is_added_in_place =
            addend(user) == Some(wire) && is_in_place(user) && user.input(0) != Some(wire);
        // A layer's weight is no image.
        let is_weight = user.argument("weight") == Some(wire);
        !(reads_only_shape(user) || is_added_in_place || (is_member(user) && !is_weight))
    }
}

/// How the layout of an operator's result follows from that of its first input.
enum Effect {
    Keeps,
    Elementwise,
    /// The result is contiguous whatever went in.
    Reduces,
}

/// For a node that computes the same in any layout: its first input, and what it does to the layout.
fn layout_source(node: &Node) -> Option<(&Wire, Effect)> {
    let first = node.input(0).filter(|first| is_tensor(first) && !has_out(node))?;
    let effect = match base_kind(node) {
        "aten::batch_norm" if !constant(node, "training")?.as_bool()? => Effect::Elementwise,
        "aten::add" | "aten::sub" | "aten::mul" | "aten::div" => Effect::Elementwise,
        "aten::max_pool2d"
        | "aten::avg_pool2d"
        | "aten::adaptive_avg_pool2d"
        | "aten::upsample_nearest2d"
        | "aten::upsample_bilinear2d" => Effect::Keeps,
        "aten::mean" if constant(node, "keepdim")?.as_bool()? => Effect::Reduces,
        "aten::conv_transpose2d" if has_row_major_filters(node) => Effect::Keeps,
        "aten::_convolution"
            if constant(node, "transposed")?.as_bool()? && has_row_major_filters(node) =>
        {
            Effect::Keeps
        }
        _ => activation_of(node).map(|_| Effect::Elementwise)?,
    };
    if !is_in_place(node) {
        return Some((first, effect));
    }
    // The result is the input under another name, so nothing may use the first name again. A loop's
    // next turn would, if the input comes from outside it.
    let is_last_use = first.sole_user().is_some() && first.producer().is_beside(node);
    is_last_use.then_some((first, Effect::Keeps))
}

fn is_tensor(wire: &Wire) -> bool {
    wire.type_of().kind() == TypeKind::Tensor
}

/// Channels-last filters would make the result so, whatever the input is.
fn has_row_major_filters(convolution: &Node) -> bool {
    convolution.argument("weight").and_then(Wire::constant_tensor).is_some_and(|weight| {
        weight.sizes().is_ok_and(|sizes| sizes.len() == 4) && !weight.suggests_channels_last()
    })
}

/// The node that makes the list which a `cat` alone uses.
fn joined(cat: &Node) -> Option<&Node> {
    let list = cat
        .input(0)
        .filter(|list| cat.kind() == "aten::cat" && list.sole_user().is_some() && !has_out(cat))?;
    Some(list.producer()).filter(|node| node.kind() == "prim::ListConstruct")
}

fn reads_only_shape(node: &Node) -> bool {
    matches!(
        node.kind(),
        "aten::size" | "aten::dim" | "aten::numel" | "prim::dtype" | "prim::device"
    ) || [LAYOUT_AFTER_ELEMENTWISE.kind(), LAYOUT_AFTER_CONVOLUTION.kind()].contains(&node.kind())
}
