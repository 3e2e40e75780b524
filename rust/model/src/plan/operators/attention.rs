//! Attention, as one operator and as the graph's pass finds it written out.

use torchscope_kernels::{Attention, Dims, Target};

use super::masks::additive_mask;
use crate::plan::array::Array;
use crate::plan::call::Call;
use crate::plan::item::Item;
use crate::plan::layout::Layout;

/// The keys that libtorch's flash kernel takes at a time.
const FLASH_KEY_BLOCK: usize = 512;

struct Operands<'a> {
    queries: &'a Array,
    keys: &'a Array,
    values: &'a Array,
    bias: Option<Array>,
    mask: Option<Array>,
    scale: f64,
    is_causal: bool,
    /// Several heads of queries may share one of keys and values.
    allows_groups: bool,
    /// Whether it is PyTorch's own operator.
    is_fused: bool,
}

pub(super) fn written_out(call: Call) -> Option<Item> {
    let transposed = call.array("key_transposed").filter(|keys| keys.rank() >= 3)?;
    let last = transposed.rank() - 1;
    let is_batched = call.node.parts.last()?.operator == "bmm";
    (transposed.actual().axis(call.int("dim")?)? == last && (last == 2 || !is_batched))
        .then_some(())?;
    let factor = |name| Some(call.optional(name, Call::number)?.unwrap_or(1.0));
    let operands = Operands {
        queries: call.array("query")?,
        keys: &transposed.view(|layout| Some(layout.transposed(last - 1, last)))?,
        values: call.array("value")?,
        bias: call.optional("bias", Call::array)?.cloned(),
        mask: call.optional("mask", Call::array)?.cloned(),
        scale: factor("scale")? / factor("divisor")?,
        is_causal: false,
        allows_groups: false,
        is_fused: false,
    };
    operands.run(call)
}

pub(super) fn scaled_dot_product(call: Call) -> Option<Item> {
    let (queries, is_causal) = (call.array("query")?, call.flag("is_causal")?);
    (call.number("dropout_p")? == 0.0 && (call.lacks("attn_mask") || !is_causal)).then_some(())?;
    // For other ranks, the result's layout depends on the version of libtorch.
    (queries.rank() == 4 || queries.nominal().is_plainly_row_major()).then_some(())?;
    let usual_scale = (*queries.sizes().last()? as f64).sqrt().recip();
    let mask = |call: &Call, name: &str| {
        let item = call.item(name)?;
        item.as_array().cloned().or_else(|| additive_mask(item)).filter(|mask| mask.rank() >= 2)
    };
    let operands = Operands {
        queries,
        keys: call.array("key")?,
        values: call.array("value")?,
        bias: None,
        mask: call.optional("attn_mask", mask)?,
        scale: call.optional("scale", Call::number)?.unwrap_or(usual_scale),
        is_causal,
        allows_groups: call.flag("enable_gqa")?,
        is_fused: true,
    };
    operands.run(call)
}

impl Operands<'_> {
    fn run(self, call: Call) -> Option<Item> {
        let (heads, &[query_count, width]) = self.queries.sizes().split_last_chunk()?;
        let (key_heads, &[key_count, key_width]) = self.keys.sizes().split_last_chunk()?;
        let (value_heads, &[value_count, value_width]) = self.values.sizes().split_last_chunk()?;
        let ((own, batch), (shared, key_batch)) = (heads.split_last()?, key_heads.split_last()?);
        let agree = (batch, key_heads, width, key_count)
            == (key_batch, value_heads, key_width, value_count)
            && (own == shared || (self.allows_groups && own.is_multiple_of(*shared)));
        (agree && (self.scale as f32).is_normal()).then_some(())?;

        // The heads become two axes: those of the keys, and the queries' heads that share each.
        let groups: Dims = key_heads.iter().copied().chain([own / shared]).collect();
        let with = |heads: &[usize], matrix: [usize; 2]| {
            heads.iter().copied().chain(matrix).collect::<Dims>()
        };
        let by_group =
            |layout: &Layout| layout.reshaped(&with(&groups, *layout.sizes.last_chunk()?));
        let repeated = |array: &Array| {
            let sizes = with(&groups, *array.sizes().last_chunk()?);
            array.actual().unsqueezed(key_heads.len()).expanded(&sizes)
        };
        let (context, scores) = (call.context(), with(heads, [query_count, key_count]));
        Layout::row_major(&scores).is_moderate().then_some(())?;
        let by_query = |addend: &Option<Array>| {
            let Some(addend) = addend else { return Some(None) };
            let outer = &addend.sizes()[..addend.rank().saturating_sub(1)];
            let rows: Dims = outer.iter().copied().chain([key_count]).collect();
            addend.actual().expanded(&scores)?;
            let dense = addend.view(|layout| layout.expanded(&rows))?.with_dense_rows(context)?;
            Some(Some((by_group(&dense.actual().expanded(&scores)?)?, dense)))
        };
        let addends = [by_query(&self.bias)?, by_query(&self.mask)?];
        let queries = self.queries.with_dense_rows(context)?;
        let layouts = [by_group(queries.actual())?, repeated(self.keys)?, repeated(self.values)?];
        let attention = Attention {
            heads: &groups,
            query_count,
            key_count,
            width,
            value_width,
            queries: queries.strided(&layouts[0]),
            keys: self.keys.strided(&layouts[1]),
            values: self.values.strided(&layouts[2]),
            scale: self.scale as f32,
            addends: addends
                .each_ref()
                .map(|own| own.as_ref().map(|(layout, array)| array.strided(layout))),
            is_causal: self.is_causal,
            key_block: if self.is_flash() { FLASH_KEY_BLOCK } else { usize::MAX },
            allows_masked_rows: self.is_fused,
        };
        let (actual, nominal) = self.layouts(&with(heads, [query_count, value_width]));
        let strides = &by_group(&actual)?.strides;
        Array::compute(&actual, nominal, |data| attention.run(context, Target { data, strides }))
            .map(Item::Array)
    }

    /// Whether libtorch would take its flash kernel, which lays the result out like the queries.
    fn is_flash(&self) -> bool {
        let has_dense_rows = |array: &Array| array.nominal().strides.last() == Some(&1);
        self.is_fused
            && self.queries.rank() == 4
            && self.queries.sizes().last() == self.values.sizes().last()
            && [self.queries, self.keys, self.values].into_iter().all(has_dense_rows)
            && self.mask.as_ref().is_none_or(|mask| mask.rank() != 3)
    }

    /// The result's actual and nominal layouts.
    fn layouts(&self, sizes: &[usize]) -> (Layout, Layout) {
        let is_flash = self.is_flash();
        let nominal =
            if is_flash { self.queries.nominal().of_copy() } else { Layout::row_major(sizes) };
        // The heads of each position side by side, as the next layer wants them.
        let actual = match sizes.len() {
            4 if is_flash && nominal.strides[3] == 1 => nominal.clone(),
            4 => Layout::in_order(sizes, &[0, 2, 1, 3]),
            _ => nominal.clone(),
        };
        (actual, nominal)
    }
}
