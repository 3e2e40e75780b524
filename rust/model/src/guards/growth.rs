//! How much an operator is about to allocate outside tensor storage.
//!
//! An operator that makes a list or a string is measured afterwards in any case. It has a row here
//! if its result can be so large that afterwards is too late.

use memchr::memmem;
use torchscope_torch::{Arguments, IValue, Schema, Tag, Tensor, TypeKind};

use super::is_among;
use super::recurrent::tensors_in;
use crate::overhead::{self, CONTAINER, ENTRY, SLOT, TENSOR, TEXT_COPIES};

type Estimate = fn(&Arguments) -> usize;

#[derive(Clone, Copy)]
pub(super) enum Growth {
    /// The operator returns something new, or needs the memory while it runs.
    Makes(Estimate),
    /// The operator adds to its first argument.
    Extends(Estimate),
    /// The operator joins two lists. It extends the first if nothing else refers to that.
    Concatenates,
}

#[rustfmt::skip]
static MAKES: &[(&str, Estimate)] = &[
    ("add copy sorted keys values dict", copies),
    ("mul", repetition),
    ("prim::rangelist", |arguments| times(count(arguments.int("n")), SLOT)),
    ("list items", pieces_of_each),
    ("split rsplit splitlines", pieces_of_text),
    ("center ljust rjust zfill", |arguments| times(count(arguments.int("width")), TEXT_COPIES)),
    ("expandtabs", expanded_tabs),
    ("replace", replacements),
    ("join", joined),
    ("str", |arguments| arguments.at(0).map_or(0, overhead::of_printing)),
    ("_tensor_to_list", |arguments| arguments.tensor("self").map_or(0, |tensor| overhead::of_nested_lists(&tensor))),
    ("unbind unbind_copy", |arguments| views(arguments, slices(arguments))),
    ("split split_copy unsafe_split", pieces_of_tensor),
    ("chunk unsafe_chunk tensor_split hsplit vsplit dsplit", sections),
    ("split_with_sizes split_with_sizes_copy unsafe_split_with_sizes", sections),
    ("meshgrid", |arguments| times(length(arguments.at(0)).saturating_pow(2), SLOT)),
];

/// These return tensors, but go through a list of views on the way.
#[rustfmt::skip]
static WORKS_ON_VIEWS: &[(&str, Estimate)] = &[
    ("lstm gru rnn_tanh rnn_relu quantized_lstm quantized_gru", steps),
    ("unique_dim unique_dim_consecutive unique_consecutive", |arguments| views(arguments, slices(arguments))),
];

#[rustfmt::skip]
static EXTENDS: &[(&str, Estimate)] = &[
    ("append insert _set_item setdefault", one_more),
    ("extend add update", |arguments| arguments.at(1).map_or(0, overhead::of_new_value)),
    ("mul", repetition),
];

impl Growth {
    pub fn of(schema: &Schema) -> Option<Self> {
        let is_collection =
            |kind| matches!(kind, TypeKind::List | TypeKind::Dict | TypeKind::String);
        let rows = |table: &'static [(&str, Estimate)]| {
            table
                .iter()
                .filter(|(operators, _)| is_among(schema, operators))
                .map(|&(_, estimate)| estimate)
        };
        let first = schema.parameters().next()?;
        if first.is_written() && is_collection(first.type_of().kind()) {
            return rows(EXTENDS).next().map(Self::Extends);
        }
        if !schema.returns().any(|result| is_collection(result.type_of().kind())) {
            return rows(WORKS_ON_VIEWS).next().map(Self::Makes);
        }
        if schema.name() == "aten::add" && first.type_of().kind() == TypeKind::List {
            return Some(Self::Concatenates);
        }
        // A shape is asked for often, and is no longer than the tensor's own record of it.
        if is_among(schema, "size stride sym_size sym_stride __getitem__") {
            return None;
        }
        // `split` has a row for text and one for tensors.
        let estimate = if first.type_of().kind() == TypeKind::Tensor {
            rows(MAKES).next_back()
        } else {
            rows(MAKES).next()
        };
        Some(Self::Makes(estimate.unwrap_or(copies_of_text)))
    }
}

fn count(number: Option<i64>) -> usize {
    number.and_then(|number| usize::try_from(number).ok()).unwrap_or(0)
}

fn length(value: Option<&IValue>) -> usize {
    value.map_or(0, IValue::length)
}

fn times(count: usize, bytes: usize) -> usize {
    count.saturating_mul(bytes)
}

fn copies(arguments: &Arguments) -> usize {
    arguments.all().map(overhead::of_copying).sum()
}

fn copies_of_text(arguments: &Arguments) -> usize {
    arguments.all().filter_map(IValue::as_bytes).map(|text| TEXT_COPIES * text.len()).sum()
}

/// An empty list counts as one element, since libtorch takes a step for each repeat of it too.
fn repetition(arguments: &Arguments) -> usize {
    times(count(arguments.int("n")), times(length(arguments.get("l")).max(1), SLOT))
}

fn one_more(arguments: &Arguments) -> usize {
    let is_dict = arguments.at(0).is_some_and(|container| container.tag() == Tag::Dict);
    arguments.all().skip(1).map(overhead::of_element).sum::<usize>()
        + if is_dict { ENTRY } else { SLOT }
}

/// Each character or entry becomes a string or tuple of its own.
fn pieces_of_each(arguments: &Arguments) -> usize {
    match arguments.at(0) {
        Some(list) if list.tag() == Tag::List => overhead::of_copying(list),
        other => times(length(other), SLOT + CONTAINER),
    }
}

/// How often an operator finds a text argument in its first, or white space if there is none.
fn matches_of(arguments: &Arguments, wanted: Option<&[u8]>) -> usize {
    let text = arguments.at(0).and_then(IValue::as_bytes).unwrap_or_default();
    let most =
        arguments.int("max").and_then(|most| usize::try_from(most).ok()).unwrap_or(usize::MAX);
    match wanted {
        Some([]) => most,
        Some(wanted) => memmem::find_iter(text, wanted).take(most).count(),
        None => text.iter().filter(|&&byte| byte <= b' ').count().min(most),
    }
}

fn pieces_of_text(arguments: &Arguments) -> usize {
    times(
        matches_of(arguments, arguments.get("separator").and_then(IValue::as_bytes)),
        SLOT + CONTAINER,
    )
    .saturating_add(copies(arguments))
}

fn expanded_tabs(arguments: &Arguments) -> usize {
    let spaces = times(matches_of(arguments, Some(b"\t")), count(arguments.int("tabsize")));
    times(spaces, TEXT_COPIES).saturating_add(copies(arguments))
}

fn replacements(arguments: &Arguments) -> usize {
    times(
        matches_of(arguments, arguments.get("old").and_then(IValue::as_bytes)),
        TEXT_COPIES * length(arguments.get("new")),
    )
    .saturating_add(copies(arguments))
}

fn joined(arguments: &Arguments) -> usize {
    let (separator, mut total) = (length(arguments.at(0)), 0_usize);
    if let Some(parts) = arguments.at(1) {
        _ = parts.try_for_each_part(|part| {
            total = total.saturating_add(separator + part.length());
            Ok(())
        });
    }
    times(total, TEXT_COPIES)
}

fn source(arguments: &Arguments) -> Option<Tensor> {
    arguments.at(0)?.as_tensor()
}

fn views(arguments: &Arguments, count: usize) -> usize {
    times(count, source(arguments).map_or(0, |tensor| SLOT + overhead::of_tensor(&tensor)))
}

fn slices(arguments: &Arguments) -> usize {
    count(arguments.int("dim").and_then(|dim| source(arguments)?.size_along(dim)))
}

fn pieces_of_tensor(arguments: &Arguments) -> usize {
    match arguments.at(1).and_then(IValue::as_int) {
        Some(size) => views(arguments, slices(arguments) / count(Some(size)).max(1)),
        None => sections(arguments),
    }
}

/// The second argument is a count of pieces, or has an element for each.
fn sections(arguments: &Arguments) -> usize {
    let Some(cuts) = arguments.at(1) else { return 0 };
    let pieces = match (cuts.as_int(), cuts.as_tensor()) {
        // `chunk` makes no empty pieces of a tensor that is not empty.
        (Some(chunks), _) if arguments.get("chunks").is_some() && slices(arguments) > 0 => {
            count(Some(chunks)).min(slices(arguments))
        }
        (Some(sections), _) => count(Some(sections)),
        (_, Some(tensor)) if tensor.sizes().is_ok_and(<[i64]>::is_empty) => {
            count(tensor.f_int64_value(&[]).ok())
        }
        (_, Some(tensor)) => tensor.element_count().unwrap_or(0),
        _ => cuts.length(),
    };
    views(arguments, pieces)
}

/// A recurrent layer keeps an input and an output tensor for each step, unless oneDNN runs it.
fn steps(arguments: &Arguments) -> usize {
    let Some(input) = source(arguments) else { return 0 };
    let steps = match arguments.tensor("batch_sizes") {
        Some(batch_sizes) => batch_sizes.size_along(0),
        None if arguments.operator == "aten::lstm" && runs_on_onednn(arguments, &input) => None,
        None => input.size_along(arguments.is_true("batch_first").into()),
    };
    times(count(steps), 3 * TENSOR)
}

fn runs_on_onednn(lstm: &Arguments, input: &Tensor) -> bool {
    let states = tensors_in(lstm.get("hx"));
    let has_projection =
        matches!(&states[..], [hidden, cell] if hidden.size_along(2) != cell.size_along(2));
    input.is_cpu_float() && input.element_count().is_ok_and(|count| count > 0) && !has_projection
}
