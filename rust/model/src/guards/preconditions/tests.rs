//! Runs the rows for GPUs on CPU tensors. libtorch's CPU kernels say what is valid.

use torchscope_torch::{Global, Globals, Graph, Module, Stack, Type};

use super::*;

/// Each has its extremes at `$`: the valid ones, then the invalid ones just beyond them.
#[rustfmt::skip]
const CALLS: &[(&str, &[&str], &[&str])] = &[
    ("embedding(ones([3, 2]), tensor([$]))", &["0", "2"], &["-1", "3"]),
    ("embedding(ones([3, 2]), arange(5000).remainder(2).add($))", &["0", "1"], &["-1", "2"]),
    ("embedding_bag(ones([3, 2]), tensor([$]), tensor([0]))", &["0", "2"], &["-1", "3"]),
    ("embedding_renorm_(ones([3, 2]), tensor([$]), 1., 2.)", &["-3", "2"], &["-4", "3"]),
    ("index_select(ones([3, 2]), -1, tensor([$]))", &["0", "1"], &["-1", "2"]),
    ("gather(ones([]), 0, tensor($))", &["0"], &["-1", "1"]),
    ("scatter(ones([3]), 0, tensor([$]), 1.)", &["0", "2"], &["-1", "3"]),
    ("scatter_add_(ones([3]), 0, tensor([$]), ones([1]))", &["0", "2"], &["-1", "3"]),
    ("index_add(ones([3]), 0, tensor([$]), ones([1]))", &["0", "2"], &["-1", "3"]),
    ("index_copy(ones([3]), 0, tensor([$]), ones([1]))", &["0", "2"], &["-1", "3"]),
    ("index_fill(ones([3]), 0, tensor([$]), 1.)", &["-3", "2"], &["-4", "3"]),
    ("take(ones([3, 2]), tensor([$]))", &["-6", "5"], &["-7", "6"]),
    ("take_along_dim(ones([3, 2]), tensor([$]))", &["0", "5"], &["-1", "6"]),
    ("index(ones([2, 3, 4]), [tensor([1]), None, tensor([$])])", &["-4", "3"], &["-5", "4"]),
    ("index(ones([2, 3, 4]), [ones([2, 3]).gt(0), tensor([$])])", &["-4", "3"], &["-5", "4"]),
    ("index_put_(ones([3]), [tensor([$])], ones([1]))", &["-3", "2"], &["-4", "3"]),
    ("one_hot(tensor([$]), 3)", &["0", "2"], &["-1", "3"]),
    ("one_hot(tensor([$]))", &["0", "99"], &["-1"]),
    ("cross_entropy_loss(ones([1, 3]), tensor([$]))", &["-100", "0", "2"], &["-1", "3"]),
    ("nll_loss_nd(ones([3]), tensor($))", &["0", "2"], &["-1", "3"]),
    ("multilabel_margin_loss(ones([1, 2]), tensor([[$, 0]]))", &["-1", "1"], &["-2", "2"]),
    ("max_unpool2d(ones([1, 1, 1]), tensor([[[$]]]), [2, 2])", &["0", "3"], &["-1", "4"]),
    ("lu_unpack(ones([2, 2]), tensor([1, $]).to(3))", &["1", "2"], &["0", "3"]),
    ("repeat_interleave(tensor([2, $]))", &["0", "1"], &["-1"]),
    ("repeat_interleave(ones([2, 3]), tensor([2]), 1, output_size=$)", &["6"], &["5", "7"]),
    ("masked_scatter(ones([2, 2]), tensor([True, False]), ones([$]))", &["2"], &["1"]),
    ("quantile(ones([3]), tensor([$]))", &["0.", "1."], &["-0.1", "1.1", "float('nan')"]),
    ("binary_cross_entropy(tensor([$]), ones([1]))", &["0.", "1."], &["-0.1", "1.1"]),
    ("bernoulli(tensor([$]))", &["0.", "1."], &["-0.1", "1.1", "float('nan')"]),
    ("poisson(tensor([$]))", &["0.", "9."], &["-0.1", "float('nan')"]),
    ("multinomial(tensor([[1., 1.], [0., $]]), 1)", &["0.1"], &["0.", "-1.", "float('nan')", "float('inf')"]),
];

struct Aten;

impl Globals for Aten {
    fn lookup(name: &str) -> Option<Global> {
        (!["self", "float"].contains(&name)).then(|| Global::Operator(format!("aten::{name}")))
    }
}

/// Whether the rows for GPUs accept a call, and whether libtorch's CPU kernel does.
fn verdicts(call: &str) -> Result<(bool, bool)> {
    let module = Module::compile::<Aten>(&format!("def forward(self): return {call}\n"))?;
    let forward = module.methods().next().unwrap();
    let run = |graph: Graph| {
        let mut stack = Stack::from_iter([module.object()]);
        graph.emit("forward")?.run(&mut stack).map(|()| stack)
    };
    let kernel_accepts = run(forward.inlined()?).is_ok();

    // The same graph, made to return the last operator's arguments and not to call it.
    let mut graph = forward.inlined()?;
    let operator = format!("aten::{}", call.split('(').next().unwrap());
    let node = graph.body().walk().into_iter().rfind(|node| node.kind() == operator).unwrap();
    let schema = node.schema().unwrap();
    let names: Vec<_> = schema.parameters().map(|parameter| parameter.name().into()).collect();
    let rows = of(schema, true);
    let given: Vec<_> = node.inputs().collect();
    let list = node.insert("prim::ListConstruct", &given, &Type::list_of_any(), node)?;
    graph.body().exit().replace_input(0, list)?;
    node.followers().chain([node]).for_each(|unused| graph.remove(unused));
    graph.sweep()?;
    let values = run(graph)?.get(0).unwrap().parts()?;

    let arguments = Arguments::new(&operator, &names, &values);
    let mut rows = rows.into_iter().filter(|row| row.subject != Subject::Arguments);
    Ok((rows.all(|row| (row.check)(&arguments).is_ok()), kernel_accepts))
}

#[test]
fn the_rows_for_gpus_refuse_what_the_cpu_refuses() {
    crate::install().unwrap();
    for (template, valid, invalid) in CALLS {
        for (values, is_valid) in [(valid, true), (invalid, false)] {
            for call in values.iter().map(|value| template.replace('$', value)) {
                assert_eq!(verdicts(&call).unwrap(), (is_valid, is_valid), "{call}");
            }
        }
    }
}
