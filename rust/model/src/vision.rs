//! The operators of torchvision that its detectors need. Its own library needs all of CUDA's.

mod nms;
mod roi_align;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use torchscope_torch::{IValue, Operator, Primitive, Result, Value, bail};

pub(crate) static PRIMITIVES: [&Primitive; 3] = [
    &Primitive {
        schema: "torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
        is_pure: true,
        body: |arguments| run(&NMS, nms::run, arguments),
    },
    &Primitive {
        schema: "torchvision::roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, \
                 SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor",
        is_pure: true,
        body: |arguments| run(&ROI_ALIGN, roi_align::run, arguments),
    },
    // A detector's file names it in its code for training, which never runs.
    &Primitive {
        schema: "torchvision::box_iou_rotated(Tensor boxes1, Tensor boxes2) -> Tensor",
        is_pure: true,
        body: |arguments| run(&BOX_IOU_ROTATED, needs_library, arguments),
    },
];

static NMS: Operator = Operator::new("torchvision::nms");
static ROI_ALIGN: Operator = Operator::new("torchvision::roi_align");
static BOX_IOU_ROTATED: Operator = Operator::new("torchvision::box_iou_rotated");
static HAS_LIBRARY: AtomicBool = AtomicBool::new(false);

/// Ours are known to the interpreter alone, so torchvision's library can still give the dispatcher its own.
/// Call this after loading any library. Those then run in place of ours.
pub(crate) fn look_for_library() {
    HAS_LIBRARY.fetch_or(NMS.exists() && ROI_ALIGN.exists(), Relaxed);
}

fn needs_library(_: &[&IValue]) -> Result<Value> {
    bail!(
        Execution,
        "rotated boxes need torchvision's own library. Load it with TorchModel.loadOperators"
    )
}

fn run(
    theirs: &Operator,
    ours: fn(&[&IValue]) -> Result<Value>,
    arguments: &[&IValue],
) -> Result<Value> {
    match HAS_LIBRARY.load(Relaxed) {
        true => theirs.call(arguments.iter().copied().map(Value::from)),
        false => ours(arguments),
    }
}
