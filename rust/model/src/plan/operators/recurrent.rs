//! LSTMs and GRUs on padded sequences.

use torchscope_kernels::{Cell, Context, Precision, Recurrence, Stopped, Target};

use crate::plan::array::Array;
use crate::plan::call::Call;
use crate::plan::item::{Item, MOST_ELEMENTS};
use crate::plan::layout::Layout;
use crate::plan::weight::Packing;

/// With fewer steps in all, packing the weights costs more than it saves.
const STEPS_WORTH_PACKING: usize = 4;

fn arrays_in(item: &Item) -> Option<Vec<Array>> {
    match item.as_array() {
        Some(array) => Some(vec![array.clone()]),
        None => item.elements(MOST_ELEMENTS)?.iter().map(|item| item.as_array().cloned()).collect(),
    }
}

pub(super) fn layers(call: Call) -> Option<Item> {
    let (cell, state_count) =
        if call.node.operator == "lstm" { (Cell::Lstm, 2) } else { (Cell::Gru, 1) };
    let (context, is_batch_first) = (call.context(), call.flag("batch_first")?);
    let input = call
        .array("input")
        .filter(|input| input.rank() == 3 && call.flag("train") == Some(false))?;
    let steps_first = |layout: &Layout| Some(layout.transposed(0, is_batch_first.into()));
    let (states, parameters) = (arrays_in(call.item("hx")?)?, arrays_in(call.item("params")?)?);
    let mut sequence = input.view(steps_first)?;
    let (steps, batch, width) =
        (sequence.sizes()[0], sequence.sizes()[1], *states.first()?.sizes().last()?);
    let (directions, each) = (
        1 + usize::from(call.flag("bidirectional")?),
        if call.flag("has_biases")? { 4 } else { 2 },
    );
    let runs = call.count("num_layers")?.checked_mul(directions)?;
    let fits = states.len() == state_count
        && states.iter().all(|state| state.sizes() == [runs, batch, width])
        && parameters.len() == runs * each;
    (fits && steps * batch >= STEPS_WORTH_PACKING).then_some(())?;

    // The first states become the last in place, so they are worked on as plain floats.
    let layout = Layout::row_major(&[runs, batch, width]);
    let mut working = Vec::new();
    for state in &states {
        let mut floats = torchscope_memory::FloatBuffer::new(layout.count()).ok()?;
        let target = Target { data: &mut floats, strides: &layout.strides };
        torchscope_kernels::copy(context, &layout.sizes, state.strided(state.actual()), target)
            .ok()?;
        working.push(floats);
    }
    let output = Layout::row_major(&[steps, batch, directions * width]);
    for (layer, parameters) in parameters.chunks(directions * each).enumerate() {
        let input = sequence.row_major(context)?;
        sequence = Array::compute(&output, output.clone(), |data| {
            for (direction, parameters) in parameters.chunks(each).enumerate() {
                let run = Direction {
                    cell,
                    input: &input,
                    parameters,
                    width,
                    is_reversed: direction == 1,
                };
                let mut own = working.iter_mut().map(|all| {
                    &mut all[(layer * directions + direction) * batch * width..][..batch * width]
                });
                let state = [own.next().unwrap_or_default(), own.next().unwrap_or_default()];
                let target =
                    Target { data: &mut data[direction * width..], strides: &output.strides };
                run.run(context, state, target).ok_or(Stopped)?;
            }
            Ok(())
        })?;
    }
    let last_states = working.iter().map(|floats| {
        Array::compute(&layout, layout.clone(), |data| {
            data.copy_from_slice(floats);
            Ok(())
        })
    });
    let results = [sequence.view(steps_first)].into_iter().chain(last_states);
    results.map(|array| array.map(Item::Array)).collect::<Option<_>>().map(Item::List)
}

/// One direction of one layer.
struct Direction<'a> {
    cell: Cell,
    input: &'a Array,
    /// The weights for the input and for the hidden state, and then any biases.
    parameters: &'a [Array],
    width: usize,
    is_reversed: bool,
}

impl Direction<'_> {
    fn run(
        &self,
        context: &Context,
        [hidden, memory]: [&mut [f32]; 2],
        output: Target,
    ) -> Option<()> {
        let gates = self.width * if self.cell == Cell::Lstm { 4 } else { 3 };
        let pack = |weight: &Array, inputs| {
            (weight.sizes() == [gates, inputs]).then_some(())?;
            Packing::linear(weight.actual(), 0)?.apply(Precision::Full, context, weight)
        };
        let (weights, biases) = self.parameters.split_at(2);
        biases
            .iter()
            .all(|bias| bias.sizes() == [gates] && bias.actual().is_row_major())
            .then_some(())?;
        let recurrence = Recurrence {
            cell: self.cell,
            input: self.input.floats(),
            steps: self.input.sizes()[0],
            is_reversed: self.is_reversed,
            weights: [&pack(&weights[0], self.input.sizes()[2])?, &pack(&weights[1], self.width)?],
            biases: [0, 1].map(|index| biases.get(index).map(Array::floats)),
        };
        recurrence.run(context, hidden, memory, output).ok()
    }
}
