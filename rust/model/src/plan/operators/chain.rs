//! Runs a chain of pointwise nodes, by itself or on a layer's result.

use smallvec::SmallVec;
use torchscope_graph::{Graph, Node, Value as Slot};
use torchscope_kernels::{self as kernels, Matrix, Program, Source, Target};

use super::masks::additive_mask;
use super::norms::BatchNorm;
use super::pointwise::{Format, Operand, Part, Translation};
use crate::plan::array::Array;
use crate::plan::call::{Call, Frame};
use crate::plan::item::Item;
use crate::plan::layout::{Layout, broadcast};

pub(in crate::plan) struct Chain {
    program: Program,
    operands: Vec<Operand>,
    parts: Vec<Part>,
}

type Arrays = SmallVec<Array, 4>;

impl Chain {
    /// `layer` is the result that it follows. `None` if a node is not pointwise.
    pub fn of(graph: &Graph, nodes: &[Node], layer: Option<Slot>) -> Option<Self> {
        let Translation { instructions, operands, parts, .. } =
            Translation::of(graph, nodes, layer)?;
        Some(Self { program: Program::new(instructions)?, operands, parts })
    }

    pub fn run(&self, frame: &Frame) -> Option<Item> {
        let values = self.operands.iter().filter_map(|operand| match operand {
            Operand::Value(slot) => frame.get(*slot)?.as_array(),
            _ => None,
        });
        let rank = |array: &&Array| (array.actual().count(), array.rank(), array.is_relaid());
        let leader = values.max_by_key(rank)?;
        let sizes = &self.common_sizes(frame)?[..];
        let arrays = read(frame, &self.operands, sizes)?;
        let layouts: SmallVec<_, 4> =
            arrays.iter().map(|array| array.actual().expanded(sizes)).collect::<Option<_>>()?;
        let nominal = self.nominal(frame, sizes, &arrays.iter().map(Array::nominal).collect())?;
        let is_relaid = leader.is_relaid() && leader.rank() == sizes.len();
        let relaid = is_relaid.then(|| Layout::in_order(sizes, &leader.actual().order()));
        let actual = relaid.unwrap_or_else(|| nominal.clone());
        let operands: SmallVec<_, 4> =
            arrays.iter().zip(&layouts).map(|(array, layout)| array.strided(layout)).collect();
        let fill = |data: &mut [f32]| {
            let target = Target { data, strides: &actual.strides };
            kernels::pointwise(frame.context, &self.program, sizes, &operands, target)
        };
        Array::compute(&actual, nominal, fill).map(Item::Array)
    }

    fn common_sizes(&self, frame: &Frame) -> Option<kernels::Dims> {
        let arrays = self.operands.iter().filter_map(|operand| match operand {
            Operand::Value(slot) | Operand::Mask(slot) => frame.get(*slot)?.as_any_array(),
            _ => None,
        });
        broadcast(arrays.map(Array::sizes)).filter(|sizes| Layout::row_major(sizes).is_moderate())
    }

    /// The layout of the last part's result. `None` unless each part's result is float32 and has the
    /// full sizes, so that no element of it is computed twice.
    fn nominal(
        &self,
        frame: &Frame,
        sizes: &[usize],
        operands: &SmallVec<&Layout, 4>,
    ) -> Option<Layout> {
        let is_plain = |layout: &&Layout| layout.rank() == 0 || layout.is_plainly_row_major();
        let (number, is_plain) = (Layout::row_major(&[]), operands.iter().all(is_plain));
        let mut results = SmallVec::<Layout, 2>::new();
        for part in &self.parts {
            self.is_whole(frame, part, sizes, operands).then_some(())?;
            if is_plain {
                continue;
            }
            let layout = |source: &Source| match *source {
                Source::Operand(index) => Some(operands[index]),
                Source::Result(result) => {
                    results.get(self.parts.iter().position(|part| part.result == result)?)
                }
                Source::Constant(_) => Some(&number),
            };
            let inputs = part.inputs.iter().map(layout).collect::<Option<SmallVec<_, 3>>>()?;
            let result = match part.format {
                Format::Pointwise => Layout::of_pointwise(sizes, &inputs),
                Format::Copy => inputs[0].of_copy(),
                Format::BatchNorm => inputs[0].after_batch_norm(),
                Format::RowMajor => Layout::row_major(sizes),
                Format::InPlace => inputs[0].is_dense().then(|| inputs[0].of_copy())?,
            };
            drop(inputs);
            results.push(result);
        }
        Some(results.pop().unwrap_or_else(|| Layout::row_major(sizes)))
    }

    /// Whether a part's result is float32 and has the full sizes.
    fn is_whole(&self, frame: &Frame, part: &Part, sizes: &[usize], operands: &[&Layout]) -> bool {
        // Only plain pointwise operators broadcast their first input.
        let deciding =
            if part.format == Format::Pointwise { &part.inputs[..] } else { &part.inputs[..1] };
        if deciding.iter().any(|source| matches!(source, Source::Result(_))) && !sizes.is_empty() {
            return true;
        }
        let own_sizes = |source: &Source| match *source {
            Source::Operand(index) => &operands[index].sizes[..],
            Source::Result(_) | Source::Constant(_) => &[],
        };
        let value = |source: &Source| match *source {
            Source::Operand(index) if let Operand::Value(slot) = self.operands[index] => Some(slot),
            _ => None,
        };
        let is_tensor =
            |source: &&Source| matches!(source, Source::Result(_)) || value(source).is_some();
        let mut tensors = deciding.iter().filter(is_tensor);
        let is_array = |slot| frame.get(slot).and_then(Item::as_array).is_some();
        // A float32 tensor with dimensions sets the dtype. Among those without, a float64 one would win.
        let is_float = tensors.clone().any(|source| !own_sizes(source).is_empty())
            || (tensors.next().is_some() && deciding.iter().filter_map(value).all(is_array));
        is_float && broadcast(deciding.iter().map(own_sizes)).is_some_and(|own| own[..] == *sizes)
    }
}

/// Runs a layer with the chain that follows it, if there is one.
///
/// The layer's result has the layout `nominal` in PyTorch. It is written with its axes in `order`,
/// the last of which has the layer's outputs.
pub(super) fn after_layer(
    call: Call,
    chain: Option<&Chain>,
    nominal: Layout,
    order: &[usize],
    layer: impl FnOnce(Option<kernels::Chain>, &mut [f32]) -> kernels::Result,
) -> Option<Item> {
    let actual = Some(Layout::in_order(&nominal.sizes, order)).filter(Layout::is_moderate)?;
    let Some(chain) = chain else {
        return Array::compute(&actual, nominal, |data| layer(None, data)).map(Item::Array);
    };
    let (sizes, columns) = (&actual.sizes, actual.sizes[*order.last()?]);
    let arrays = read(call.frame, &chain.operands[1..], sizes)?;
    let as_matrix = |array: &'_ Array| {
        let layout = array.actual().expanded(sizes)?.permuted(order);
        let strides = layout.reshaped(&[layout.count() / columns, columns])?.strides;
        Some((strides[0], strides[1]))
    };
    let strides = arrays.iter().map(as_matrix).collect::<Option<SmallVec<_, 4>>>()?;
    let others: SmallVec<_, 4> = (arrays.iter().zip(strides))
        .map(|(array, (row_stride, column_stride))| Matrix {
            data: array.floats(),
            row_stride,
            column_stride,
        })
        .collect();
    let layouts = [&nominal].into_iter().chain(arrays.iter().map(Array::nominal)).collect();
    let following = kernels::Chain { program: &chain.program, others: &others };
    Array::compute(&actual, chain.nominal(call.frame, sizes, &layouts)?, |data| {
        layer(Some(following), data)
    })
    .map(Item::Array)
}

/// An array for each operand, for a result of these sizes.
fn read(frame: &Frame, operands: &[Operand], sizes: &[usize]) -> Option<Arrays> {
    let along_channels = |vector: &Array| {
        let mut own = kernels::Dims::from([vector.actual().count()]);
        own.resize(sizes.len().checked_sub(1).filter(|&rank| rank > 0)?, 1);
        vector.view(|layout| layout.reshaped(&own))
    };
    let mut arrays = Arrays::new();
    for operand in operands {
        match operand {
            Operand::Value(slot) => {
                let item = frame.get(*slot)?;
                arrays.push(item.as_array().cloned().or_else(|| scalar(item.as_number()?))?);
            }
            Operand::Mask(slot) => arrays.push(additive_mask(frame.get(*slot)?)?),
            Operand::Slopes(slot) => {
                let slopes = frame.get(*slot)?.as_array().filter(|slopes| slopes.rank() <= 1)?;
                arrays.push(along_channels(slopes)?);
            }
            Operand::NormScale(node) => {
                let call = Call { node, frame, original: None };
                let both = BatchNorm::OWN.scale_and_shift(call, *sizes.get(1)?, None)?;
                for row in 0..2 {
                    arrays.push(along_channels(&both.view(|both| Some(both.selected(0, row)))?)?);
                }
            }
            Operand::NormShift => {}
        }
    }
    Some(arrays)
}

fn scalar(number: f64) -> Option<Array> {
    let layout = Layout::row_major(&[]);
    Array::compute(&layout, layout.clone(), |data| {
        data.fill(number as f32);
        Ok(())
    })
}
