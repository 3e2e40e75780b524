//! Non-maximum suppression: keeps each box that no kept box with a higher score overlaps too much.

use num_traits::Float;
use torchscope_memory::Operation;
use torchscope_torch::{DType, Device, Element, IValue, Result, Tensor, Value, bail};

pub(super) fn run(arguments: &[&IValue]) -> Result<Value> {
    let (Some(boxes), Some(scores), Some(threshold)) =
        (arguments[0].as_tensor(), arguments[1].as_tensor(), arguments[2].as_double())
    else {
        bail!(Execution, "nms expects two tensors and a float")
    };
    match (boxes.sizes()?, scores.sizes()?) {
        ([count, 4], [scored]) if count == scored => {}
        (boxes, scores) => bail!(
            Execution,
            "nms expects boxes of shape [N, 4] and scores of shape [N], got {boxes:?} and {scores:?}"
        ),
    }
    let order = Tensor::from(scores.on_device(Device::CPU)?.f_sort_stable(true, 0, true)?.1);
    let mut sorted = Tensor::from(boxes.on_device(Device::CPU)?.f_index_select(0, &order)?);
    let mut is_kept = Tensor::empty(order.sizes()?, DType::UINT8, Device::CPU)?;
    match (boxes.dtype(), scores.dtype()) {
        _ if order.element_count()? == 0 => {}
        (DType::FLOAT32, DType::FLOAT32) => {
            suppress::<f32>(sorted.elements_mut()?, threshold, is_kept.elements_mut()?)?
        }
        (DType::FLOAT64, DType::FLOAT64) => {
            suppress::<f64>(sorted.elements_mut()?, threshold, is_kept.elements_mut()?)?
        }
        _ => bail!(Execution, "nms expects boxes and scores that are both float32 or both float64"),
    }
    let kept = order.f_masked_select(&is_kept.f_to_kind(tch::Kind::Bool)?)?;
    Ok(Tensor::from(kept).on_device(boxes.device())?.into())
}

/// The boxes have their two corners, and come in the order of falling scores.
fn suppress<T: Float + Element + Into<f64>>(
    corners: &[T],
    threshold: f64,
    is_kept: &mut [u8],
) -> Result<()> {
    let boxes = corners.as_chunks::<4>().0;
    let area = |[left, top, right, bottom]: [T; 4]| (right - left) * (bottom - top);
    is_kept.fill(1);
    for (index, &best) in boxes.iter().enumerate() {
        if is_kept[index] == 0 {
            continue;
        } else if Operation::must_stop() {
            bail!(Cancelled, "the call was stopped");
        }
        for (&other, is_kept) in boxes.iter().zip(&mut *is_kept).skip(index + 1) {
            let overlap = |axis: usize| {
                (best[axis + 2].min(other[axis + 2]) - best[axis].max(other[axis])).max(T::zero())
            };
            let intersection = overlap(0) * overlap(1);
            if (intersection / (area(best) + area(other) - intersection)).into() > threshold {
                *is_kept = 0;
            }
        }
    }
    Ok(())
}
