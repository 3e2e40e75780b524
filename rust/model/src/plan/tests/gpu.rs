//! The steps for a GPU, on tensors in host memory. The GPU kit checks them with cuDNN's own kernels.

use super::operators::compare;
use super::*;

#[test]
fn networks_keep_their_results_strides_and_errors() {
    let rng = &mut fastrand::Rng::with_seed(2);
    for (file, fused) in [
        ("architectures/residual-scripted.pt", "conv2d+batch_norm+add_+relu_"),
        ("programs/residual.pt2", "conv2d+batch_norm+add_+relu_"),
        ("architectures/depthwise-traced.pt", "_convolution+batch_norm"),
        ("architectures/unet-scripted.pt", "conv2d"),
    ] {
        AS_ON_A_GPU.set(true);
        let (plan, plain) = (load(&fixture(file), true), load(&fixture(file), false));
        let steps = compare(&plan, &plain, &[random(rng, &[2, 3, 32, 32])]).unwrap();
        let plainly = |step: &str| step.replace('_', "");
        assert!(steps.iter().any(|step| plainly(step) == plainly(fused)), "{file}: {steps:?}");

        let with_nan = random(rng, &[2, 3, 32, 32]);
        with_nan.get(1).get(0).get(0).get(0).copy_(&tch::Tensor::from(f32::NAN));
        let channels_last = random(rng, &[2, 32, 32, 3]).permute([0, 3, 1, 2]).into();
        for input in
            [with_nan, channels_last, random(rng, &[2, 4, 32, 32]), random(rng, &[3, 32, 32])]
        {
            compare(&plan, &plain, &[input]).unwrap_or_else(|fault| panic!("{file}: {fault}"));
        }
    }
}

#[test]
fn attention_is_fused_unless_a_row_is_masked_out_whole() {
    AS_ON_A_GPU.set(true);
    let source = "def forward(self, q, mask): return torch.softmax(q @ q.transpose(2, 3) / 2 + mask, -1) @ q";
    let [plan, plain] =
        [true, false].map(|optimize| load(&Origin::Source(source.into()), optimize));
    let rng = &mut fastrand::Rng::with_seed(3);
    for (shift, is_fused) in [(0.0, true), (f32::NEG_INFINITY, false), (f32::MIN, false)] {
        let mask = &*random(rng, &[1, 1, 1, 2048]) + tch::Tensor::from(shift);
        let steps = compare(&plan, &plain, &[random(rng, &[1, 2, 2048, 4]), mask.into()]).unwrap();
        assert_eq!(steps.iter().any(|step| step.contains("softmax")), is_fused, "{steps:?}");
    }
}
