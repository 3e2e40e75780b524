//! An exported program's JSON as a compiled package carries it, to say what the code was compiled for.

use torchscope_torch::{Result, bail};

use super::inputs::{Bounds, Inputs};
use super::schema::{Size, TensorMeta};
use super::{assumptions, call_signature, parse_program};

pub(crate) struct Record {
    pub inputs: Inputs,
    /// For each input that is a tensor, its dimensions from the outermost in memory to the innermost.
    pub layouts: Vec<Vec<usize>>,
    /// The code is then right only for some of the sizes that the record allows.
    pub rounds_up_a_dynamic_size: bool,
}

impl Record {
    pub fn parse(json: &str) -> Result<Self> {
        let program = parse_program(json.as_bytes())?;
        let graph = &program.graph_module.graph;
        let tensors = program
            .graph_module
            .user_inputs()
            .filter_map(|input| graph.tensor_values.get_key_value(input.name()?));
        let layout = |(name, meta)| match dense_layout(meta) {
            Some(layout) => Ok(layout),
            None => bail!(
                Load,
                "the example for {name:?} had gaps or overlaps in memory. Export with a contiguous one."
            ),
        };
        Ok(Self {
            rounds_up_a_dynamic_size: assumptions::rounds_up_a_dynamic_size(graph),
            layouts: tensors.map(layout).collect::<Result<_>>()?,
            inputs: Inputs::of(&program, call_signature(&program)?, Bounds::Exact)?,
        })
    }
}

/// The order in which the example's dimensions fill its memory, if they do so exactly.
fn dense_layout(meta: &TensorMeta) -> Option<Vec<usize>> {
    let at_export = |sizes: &[Size]| sizes.iter().map(Size::at_export).collect::<Option<Vec<_>>>();
    let (sizes, strides) = (at_export(&meta.sizes)?, at_export(&meta.strides)?);
    let mut dimensions: Vec<_> = (0..).zip(sizes.into_iter().zip(strides)).collect();
    dimensions.sort_by_key(|&(_, (_, stride))| std::cmp::Reverse(stride));
    let inner = |filled: i64, &(_, (size, stride)): &(usize, (i64, i64))| {
        (size == 1 || stride == filled).then(|| filled.saturating_mul(size.max(1)))
    };
    dimensions.iter().rev().try_fold(1, inner)?;
    Some(dimensions.into_iter().map(|(dimension, _)| dimension).collect())
}
