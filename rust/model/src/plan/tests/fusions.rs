//! Each fusion happens in the files that PyTorch writes.

use super::*;

/// The steps that run on kernels for a file among the fixtures. A shape that starts with 0 is of tokens.
fn steps_of(file: &str, shapes: &[&[i64]]) -> Vec<String> {
    let model = load(&fixture(file), true);
    let input = |shape: &&[i64]| match shape {
        [0, sizes @ ..] => tch::Tensor::ones(sizes, (tch::Kind::Int64, tch::Device::Cpu)).into(),
        sizes => random(&mut fastrand::Rng::with_seed(0), sizes),
    };
    let (result, steps) = forward(&model, &shapes.iter().map(input).collect::<Vec<_>>());
    result.unwrap();
    // Tracing, scripting and export name the same operators differently.
    let plain = |step: &String| {
        step.replace("_convolution", "conv2d").replace("_+", "+").trim_end_matches('_').into()
    };
    steps.iter().map(plain).collect()
}

#[track_caller]
fn assert_fuses(network: &str, shapes: &[&[i64]], expected: &[&str]) {
    for form in ["scripted", "traced"] {
        let steps = steps_of(&format!("architectures/{network}-{form}.pt"), shapes);
        let is_missing = |wanted: &&&str| {
            let either = wanted.replace("conv1d", "conv2d").replace("conv_transpose2d", "conv2d");
            !steps.iter().any(|step| step == **wanted || *step == either)
        };
        assert_eq!(expected.iter().find(is_missing), None, "{form}: {steps:?}");
    }
}

const IMAGE: &[&[i64]] = &[&[2, 3, 32, 32]];

#[test]
fn a_convolution_takes_its_norm_its_shortcut_and_its_activation() {
    let fused = ["conv2d+batch_norm+relu", "conv2d+batch_norm+add+relu", "max_pool2d", "linear"];
    assert_fuses("residual", IMAGE, &fused);
    let computing = |file| {
        steps_of(file, IMAGE).into_iter().filter(|step| step.contains('+')).collect::<Vec<_>>()
    };
    assert_eq!(computing("programs/residual.pt2"), computing("architectures/residual-traced.pt"));
}

#[test]
fn depthwise_grouped_transposed_and_one_dimensional_convolutions_have_kernels() {
    let fused =
        ["conv2d+batch_norm+hardswish", "conv2d+batch_norm+silu", "conv2d+batch_norm+add", "mean"];
    assert_fuses("depthwise", IMAGE, &fused);
    let fused = [
        "conv2d+leaky_relu",
        "group_norm",
        "conv2d+tanh",
        "conv_transpose2d",
        "cat",
        "conv2d+sigmoid",
    ];
    assert_fuses("unet", IMAGE, &fused);
    assert_fuses("audio", &[&[2, 1, 400]], &["conv1d+gelu", "conv1d+batch_norm"]);
}

#[test]
fn attention_that_is_written_out_is_one_step() {
    let steps = steps_of("programs/decoder.pt2", &[&[0, 1, 3], &[1, 4, 5, 2], &[1, 4, 5, 2]]);
    for fused in ["matmul+div+add+softmax+matmul", "layer_norm", "linear+gelu", "linear+add"] {
        assert!(steps.iter().any(|step| step == fused), "{fused} is not in {steps:?}");
    }
}

#[test]
fn a_linear_layer_takes_what_follows_it() {
    assert_eq!(steps_of("mlp-scripted.pt", &[&[1, 64]]), ["linear+relu", "linear+relu", "linear"]);
}

#[test]
fn a_recurrent_layer_has_a_kernel() {
    assert_fuses("recurrent", &[&[2, 9, 16]], &["lstm"]);
}
