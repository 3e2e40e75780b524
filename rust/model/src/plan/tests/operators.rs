//! Each operator against libtorch's, on odd sizes and layouts: values, every stride, aliases and errors.

use fastrand::Rng;

use super::*;
use crate::footprint::all_parts;

/// The step that must run on a kernel for some inputs, and an expression.
///
/// `x` and `y` are images of one shape, which a kernel may have laid out in its own way. `c` is their
/// number of channels, `v` has an element for each, and `w(...)` makes a weight. `i` and `j` are
/// small integers with the inputs' layouts, and `b` has bools.
#[rustfmt::skip]
const EXPRESSIONS: &[(&str, &str)] = &[
    ("add", "x + y"), ("sub", "x - y[:1]"), ("mul", "v[:, None, None] * x"), ("div", "x / 3"),
    ("rsub", "torch.ops.aten.rsub(x, 2.5)"), ("add", "x + torch.tensor(2)"), ("mul", "x * x.size(0)"),
    ("mul+add+tanh+mul", "torch.tanh(x * y + 1) * x"), ("abs+add+sqrt", "(x.abs() + 1).sqrt()"),
    ("exp+reciprocal", "x.exp().reciprocal()"), ("square+add+rsqrt", "(x.square() + 1).rsqrt()"),
    ("pow", "x.pow(3)"), ("neg+erf", "(-x).erf()"), ("clamp", "x.clamp(-0.5, 0.25)"),
    ("hardtanh", "F.hardtanh(x)"), ("relu6", "F.relu6(x)"), ("hardswish", "F.hardswish(x)"),
    ("gelu", "F.gelu(x)"), ("silu", "F.silu(x)"), ("leaky_relu", "F.leaky_relu(x)"),
    ("prelu", "torch.prelu(x, v)"), ("mul+add_+relu_", "(x * 2).add_(y).relu_()"),
    ("where", "torch.where(y > 0, x, -1.)"), ("mul+where", "torch.where(first[:, :1] > 0, x * 2, y)"),
    ("masked_fill", "x.masked_fill(y[:1] > 0, float('-inf'))"), ("where", "torch.where(second > 0, x[0, 0, 0, 0], y)"),
    ("pad+conv2d", "torch.conv2d(torch.pad(x, [0, 1, 2, 0], 'constant', 0.), w(3, c, 2, 2), None, [2, 1], [0, 1])"),
    ("pad+conv1d+relu", "torch.conv1d(torch.pad(x[:, :, 0], [2, 0], 'constant', None), w(c, 1, 3), v, [1], [0], [1], c).relu()"),
    ("batch_norm", "F.batch_norm(x, v, v.abs(), v, v)"),
    ("view", "x.view(x.size(0), -1)"), ("view", "x.view(x.size(0), c, -1)"), ("reshape", "x.reshape(-1, c)"),
    ("flatten", "x.flatten(2).transpose(1, 2)"), ("flatten", "x.flatten(1, 1)"),
    ("unflatten", "x.unflatten(1, [1, -1])"), ("permute", "x.permute(0, 2, 3, 1)"),
    ("contiguous", "x.permute(0, 2, 3, 1).contiguous(), x.permute(0, 2, 3, 1).contiguous(), x"),
    ("contiguous", "x.contiguous(memory_format=torch.channels_last), x"), ("clone", "x.clone(), x"),
    ("slice", "x[:, 1::2, :-1]"), ("select", "x[:, -1]"), ("narrow", "x.narrow(2, 1, 2)"),
    ("unsqueeze", "x.unsqueeze(2).squeeze(0).unsqueeze(-1)"), ("expand", "x[:, :1].expand(1, 2, -1, 3, -1, -1)"),
    ("chunk", "x.chunk(2, 1)"), ("split", "x.split(2, 1)"), ("split", "x.split([1, c - 1], 1)"),
    ("unbind", "x.unbind(2)"), ("t", "x[0, 0].t()"), ("detach", "x.detach(), x"), ("to", "x.to(torch.float32), x"),
    ("cat", "torch.cat([x, y, x], 1)"), ("cat", "torch.cat([torch.empty(0), x], -2)"),
    ("stack", "torch.stack([x, y], 1)"), ("stack", "torch.stack([x[0], y[0]], -1)"),
    ("pad", "torch.pad(x, [1, 0, 2, 1], 'constant', 0.5)"), ("pad", "torch.pad(x, [1, 1, 0, 1], 'replicate')"),
    ("upsample_nearest2d", "torch.upsample_nearest2d(x, None, [2., 4.])"),
    ("upsample_nearest2d", "torch.upsample_nearest2d(x, [6, 6], None)"),
    ("upsample_bilinear2d", "torch.upsample_bilinear2d(x, [5, 4], False, None)"),
    ("elu", "torch.elu(x)"), ("pixel_shuffle", "torch.pixel_shuffle(x, 2)"),
    ("max_pool2d", "torch.max_pool2d(x, [3, 2], [2, 3], [1, 1], [1, 1], True)"), ("max_pool2d", "torch.max_pool2d(x, [2])"),
    ("avg_pool2d", "torch.avg_pool2d(x, [3, 3], [2, 2], [1, 0], True, True)"),
    ("avg_pool2d", "torch.avg_pool2d(x, [2, 3], [1, 2], [1, 1], False, False)"),
    ("adaptive_avg_pool2d", "torch.adaptive_avg_pool2d(x, [1, 1])"), ("adaptive_avg_pool2d", "torch.adaptive_avg_pool2d(x, [2, 3])"),
    ("mean", "x.mean([2, 3])"), ("mean", "x.mean([1], True)"), ("mean", "x.mean([-1], True)"), ("mean", "x.mean([0, 2])"),
    ("softmax", "x.softmax(-1)"), ("softmax", "x.softmax(1)"),
    ("layer_norm", "torch.layer_norm(x.permute(0, 2, 3, 1), [c], v, v, 0.1)"), ("layer_norm", "torch.layer_norm(x, x.size()[2:], None, None, 0.1)"),
    ("rms_norm", "torch.rms_norm(x, x.size()[3:], None, 0.1)"), ("group_norm", "torch.group_norm(x, 2, v, v, 0.1)"),
    ("instance_norm", "torch.instance_norm(x, v, None, None, None, True, 0.1, 0.1, False)"),
    ("conv2d", "torch.conv2d(x, w(5, c, 3, 2), None, [2, 1], [1, 2], [1, 2])"),
    ("conv2d", "torch.conv2d(x, w(c, 1, 3, 3), v, [1, 1], 'same', [1, 1], c)"),
    ("conv2d", "torch.conv2d(x, w(6, 2, 2, c).permute(0, 3, 1, 2), None, [1, 1], 'same', [1, 1], 1)"),
    ("conv2d+batch_norm+add+relu", "(torch.batch_norm(torch.conv2d(x, w(c, c, 1, 1), v), v, v, v, v.abs(), False, 0.1, 0.1, False) + y).relu()"),
    ("conv2d+sigmoid+mul", "y[:, :, :1, :1] * torch.conv2d(x, w(c, c, 1, 1)).sigmoid()"),
    ("conv1d+prelu", "torch.prelu(torch.conv1d(x.flatten(2), w(c, c, 3), None, [2], [1]), v)"),
    ("conv_transpose2d", "torch.conv_transpose2d(x, w(c, 3, 4, 3), None, [2, 3], [1, 0], [1, 2])"),
    ("conv_transpose1d", "torch.conv_transpose1d(x[:, :, 0], w(c, 2, 5), None, [2], [1], [0], 2)"),
    ("linear+add", "torch.linear(x.permute(0, 2, 3, 1), w(c, c), v) + y.permute(0, 2, 3, 1)"),
    ("matmul", "x @ y[:1].transpose(2, 3)"), ("bmm", "torch.bmm(x[0].transpose(1, 2), y[0])"), ("mm", "torch.mm(x[0, 0], y[0, 0].t())"),
    ("matmul+mul+add+softmax+matmul", "torch.softmax(x @ y.transpose(2, 3) * 0.5 + x[:, :1, None, :, 0], -1) @ y"),
    ("scaled_dot_product_attention", "torch.scaled_dot_product_attention(x, y, y, None, 0., True)"),
    ("scaled_dot_product_attention", "torch.scaled_dot_product_attention(x, y, y, x[:, :1, None, :, 0] > 0)"),
    ("scaled_dot_product_attention", "torch.scaled_dot_product_attention(x, y, y, x[0, :, :, :1])"),
    ("scaled_dot_product_attention", "torch.scaled_dot_product_attention(x, y[:, :2], y[:, :2], enable_gqa=True)"),
    ("scaled_dot_product_attention", "torch.scaled_dot_product_attention(x[0], y[0], y[0, :, :, :2])"),
    ("add", "i + j"), ("sub", "i - j[:1, :, :1]"), ("rsub", "torch.ops.aten.rsub(i, 5)"), ("mul", "i.int() * j"), ("mul", "b * i"),
    ("mul", "b * (j > 0), b * 3"), ("add", "i.int() + j[0, 0, 0, 0], b + b"), ("add", "i.int() + 2147483647, i + 0.5"),
    ("sub", "i - 1, b - b"), ("neg", "-i"), ("abs", "i.int().abs()"), ("add_", "(i * 2).add_(j[:1])"),
    ("clamp", "i.clamp(-1, 2), i.clamp(2, 1), i.clamp(min=1)"), ("min", "torch.min(i, j), torch.max(i, j[:, :1]), i.max()"),
    ("__and__", "b & (j > 1), i & j, b & i[0, 0, 0, 0].int()"), ("__or__", "b | (j > 1), i | 3"),
    ("bitwise_not", "~b, ~i"), ("logical_not", "i.logical_not()"), ("eq", "i == j, i != 1, b == 1, i.int() == 4294967297"),
    ("lt", "i < j[:, :, :1], i <= j.int(), i > j, i[:, :1] >= j[..., :1], i > 0.5"),
    ("where", "torch.where(b, i, j[:1]), torch.where(b[:, :1], i.int(), 7), torch.where(b, 1, 2)"),
    ("where", "torch.where(b[:, :1], x[:1], -1.)"), ("mul", "x[:, :1] * y[:, :, :1]"),
    ("to", "i.float(), i.int(), b.long(), i.to(torch.bool), i.long(), i"), ("type_as", "b.type_as(x), i.type_as(b)"),
    ("expand_as", "i[:, :1].expand_as(x).transpose(1, 2).reshape(-1), b[0].unsqueeze(1).contiguous(), i.clone()"),
    ("arange", "torch.arange(c), torch.arange(-2, c), torch.arange(1, c, 2), torch.arange(c, c), torch.arange(c, dtype=torch.int32)"),
    ("cumsum", "i.cumsum(-1), b.cumsum(3), i.int().cumsum(1)"), ("new_ones", "i.new_ones([2, c]), x.new_zeros([c], dtype=torch.bool)"),
    ("full_like", "torch.full_like(i, 3), torch.ones_like(b), torch.zeros_like(x, dtype=torch.int32)"),
    ("embedding", "torch.embedding(w(9, c), i + 4), torch.embedding(x[0, :, :, 0], i.int()[0, 0] * 0)"),
    ("embedding", "torch.embedding(w(7, 3).t(), i[0, 0, 0, 0])"), ("index_select", "x.index_select(2, i[0, 0, 0].abs() % 2), b.index_select(0, i[0, :, 0, 0] * 0)"),
    ("gather", "x.gather(1, i.abs() % c), i.gather(-1, j[:1, :, :1].abs() % 2)"), ("gather", "x.gather(3, i[..., :1].expand_as(x))"),
    ("ListConstruct+index", "x[:, i[0, 0] % c], x[:, :, j[0, :, :1, :1] % 2 - 1, i[0, 0] * 0], b[i[0, 0, 0] * 0]"),
    ("ListConstruct+index", "x[:, i[0, 0, 0, :1]], x[b], x[i * 0, :, i * 0]"),
    ("repeat", "x.repeat(2, 1, 3, 1), x[0, 0].repeat(2, 1, 2), x.repeat(1, 1, 1, 1)"),
    ("roll", "x.roll([1, -2], [1, 3]), x.roll([7], [2])"), ("pad", "torch.pad(x, [0, 0, 0, 0], 'constant', None), x"),
    ("where", "torch.where(b, x[0, 0, 0, 0], -1.), torch.where(b, x[0, 0, 0, 0], y[0, 0, 0, 0].double()), torch.where(b, 1., 2.)"),
    ("mul+sqrt", "(x[0, 0, 0, 0] * 3).sqrt(), x[0, 0, 0, 0] * y[0, 0, 0, 0].double(), i[0, 0, 0, 0] * 2 + x[0, 0, 0, 0]"),
    ("pow+mean+add+rsqrt+mul", "x * torch.rsqrt(x.pow(2).mean([-1], True) + 0.1)"),
    ("softmax+matmul", "torch.softmax(x * 200, -1) @ y.transpose(2, 3), torch.bmm(torch.softmax(x[0], 1), y[0].transpose(1, 2))"),
    ("matmul+div+add_+add+softmax+matmul", "torch.softmax((x @ y.transpose(2, 3) / 2).add_(y[:1, :, :, :1]) + x[:, :1, None, :, 0], -1) @ y"),
    ("bmm+gather", "torch.bmm(x[0], w(c, x.size(3), 12)).gather(-1, (i[0, :1] + 6).expand(c, -1, -1))"),
    ("matmul+gather", "(x @ w(x.size(3), 6)).gather(3, i + 3), (x @ y.transpose(2, 3)).gather(2, i[..., :1] * 0)"),
    ("upsample_bilinear2d", "torch.upsample_bilinear2d(x, [9, 200], True, None), torch.upsample_bilinear2d(x, None, False, [2.5, 0.7])"),
    ("div", "torch.upsample_bilinear2d(x.masked_fill(y > 0.9, float('inf')), [9, 11], False, None), torch.upsample_bilinear2d(x / (y > 0).float(), [9, 135], False, None)"),
    ("lstm", "torch.lstm(x[0], [w(1, c, 3), w(1, c, 3)], [w(12, x.size(3)), w(12, 3)], False, 1, 0., False, False, True)"),
    ("gru", "torch.gru(x[0], w(2, x.size(2), 2), [w(6, x.size(3)), w(6, 2), w(6), w(6), w(6, x.size(3)), w(6, 2), w(6), w(6)], True, 1, 0., False, True, False)"),
];

/// Has a kernel lay `first` out in its own way.
const RELAID: &str = "torch.conv2d(first, torch.eye(c).view(c, c, 1, 1))";

fn source(expression: &str, x: &str, y: &str) -> String {
    let expression = regex_lite::Regex::new(r"\bw\(((?:[^()]|\(\d\))*)\)").unwrap().replace_all(
        expression,
        |sizes: &regex_lite::Captures| {
            format!("table[:{}].view({})", sizes[1].replace(", ", " * "), &sizes[1])
        },
    );
    let y = y.replace("first", "second");
    format!(
        "def forward(self, first, second, table):\n  c = first.size(1)\n  v = table[7:7 + c]\n  x = {x}\n  y = {y}\n  i = (first * 4).long()\n  j = (second * 4).long()\n  b = first > 0\n  return table[:1] + 1, ({expression})"
    )
}

/// In any order in memory, and at times with gaps.
fn image(rng: &mut Rng, sizes: [i64; 4]) -> Tensor {
    let mut order = [0, 1, 2, 3];
    match rng.usize(..6) {
        0 => rng.shuffle(&mut order),
        1 => order = [0, 2, 3, 1],
        _ => {}
    }
    let mut stored = order.map(|axis| sizes[axis]);
    let len = stored[3];
    stored[3] += i64::from(rng.usize(..6) == 0);
    let back = [0, 1, 2, 3].map(|axis| order.iter().position(|&own| own == axis).unwrap() as i64);
    random(rng, &stored).narrow(3, 0, len).permute(back).into()
}

/// Each tensor's dtype, sizes, strides and offset, and the first tensor with its storage and its identity.
fn structure(results: &[Tensor], inputs: &[Tensor]) -> Vec<String> {
    let all: Vec<_> = inputs.iter().chain(results).collect();
    let storage = |tensor: &Tensor| tensor.storage().unwrap().identity();
    let describe = |tensor: &Tensor| {
        let shared = all.iter().position(|other| storage(other) == storage(tensor));
        let same = all.iter().position(|other| other.identity() == tensor.identity());
        format!("{:?} {:?} {shared:?} {same:?}", tensor.dtype(), tensor.host_geometry())
    };
    results.iter().map(describe).collect()
}

pub(super) fn compare(
    plan: &Model,
    plain: &Model,
    inputs: &[Tensor],
) -> std::result::Result<Vec<String>, String> {
    let tensors =
        |result: Value| all_parts(&result).filter_map(|part| part.as_tensor()).collect::<Vec<_>>();
    let (actual, steps) = forward(plan, inputs);
    let (actual, expected) = match (actual.map(tensors), forward(plain, inputs).0.map(tensors)) {
        (Ok(actual), Ok(expected)) => (actual, expected),
        (Err(actual), Err(expected)) if actual.message == expected.message => return Ok(steps),
        (actual, expected) => return Err(format!("{:?}, not {:?}", actual.err(), expected.err())),
    };
    if structure(&actual, inputs) != structure(&expected, inputs) {
        return Err(format!(
            "{:?}, not {:?}",
            structure(&actual, inputs),
            structure(&expected, inputs)
        ));
    }
    match actual
        .iter()
        .zip(&expected)
        .all(|(actual, expected)| actual.allclose(expected, 1e-4, 1e-4, true))
    {
        true => Ok(steps),
        false => Err("other values".into()),
    }
}

#[test]
fn each_operator_gives_what_libtorch_gives() {
    let (rng, mut faults) = (&mut Rng::with_seed(1), Vec::new());
    for (step, expression) in EXPRESSIONS {
        let mut has_run = false;
        let mut fault = None;
        for (x, y) in [(RELAID, RELAID), (RELAID, "first"), ("first", RELAID), ("first", "first")] {
            let origin = Origin::Source(source(expression, x, y));
            let (plan, plain) = (load(&origin, true), load(&origin, false));
            for _ in 0..40 {
                let mut pick = |sizes: &[i64]| sizes[rng.usize(..sizes.len())];
                let sizes = [
                    pick(&[1, 2]),
                    pick(&[1, 2, 4, 9, 20]),
                    pick(&[1, 2, 3, 6]),
                    pick(&[1, 3, 6, 7]),
                ];
                let inputs = [image(rng, sizes), image(rng, sizes), random(rng, &[2000])];
                match compare(&plan, &plain, &inputs) {
                    Ok(steps) => has_run |= steps.iter().any(|own| own == step),
                    Err(problem) => {
                        let strides = [inputs[0].stride(), inputs[1].stride()];
                        fault.get_or_insert(format!(
                            "{problem} for {sizes:?} {strides:?} from {x:.12} and {y:.12}"
                        ));
                    }
                }
            }
        }
        let fault = fault.or((!has_run).then(|| format!("no kernel ran {step}")));
        faults.extend(fault.map(|fault| format!("{expression}: {fault}")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
