//! Pools each region of interest to a fixed size, by averaging bilinear samples.

use num_traits::{Float, NumCast};
use torchscope_memory::Operation;
use torchscope_torch::{DType, Device, Element, IValue, Result, Tensor, Value, bail};

/// The most samples along one side of a region.
const MOST_SAMPLES: usize = 1 << 20;

struct Pooling {
    /// The images' height and width, and the result's.
    sides: [usize; 2],
    bins: [usize; 2],
    channels: usize,
    scale: f64,
    /// Along each side of a bin. Without it, there is about one for each pixel.
    samples: Option<usize>,
    /// Coordinates name the corners of pixels, and not their centres.
    is_aligned: bool,
}

/// Two neighbouring rows or columns, with their weights.
type Sample<T> = [(usize, T); 2];

pub(super) fn run(arguments: &[&IValue]) -> Result<Value> {
    let (Some(images), Some(regions)) = (arguments[0].as_tensor(), arguments[1].as_tensor()) else {
        bail!(Execution, "roi_align expects two tensors")
    };
    let [height, width, samples] =
        [3, 4, 5].map(|position| arguments[position].as_int().unwrap_or(0));
    let (&[_, channels, rows @ (1..), columns @ (1..)], &[count, 5]) =
        (images.sizes()?, regions.sizes()?)
    else {
        bail!(
            Execution,
            "roi_align expects images of shape [N, C, H, W] and regions of shape [K, 5], got {:?} and {:?}",
            images.sizes()?,
            regions.sizes()?
        )
    };
    let mut result = Tensor::empty(&[count, height, width, channels], images.dtype(), Device::CPU)?;
    let pooling = Pooling {
        sides: [rows as usize, columns as usize],
        bins: [height as usize, width as usize],
        channels: channels as usize,
        scale: arguments[2].as_double().unwrap_or(1.0),
        samples: usize::try_from(samples).ok().filter(|&samples| samples > 0),
        is_aligned: arguments[6].as_bool() == Some(true),
    };
    // With the channels last, each sample is a few runs of memory.
    let pixels = Tensor::from(images.f_permute([0, 2, 3, 1])?);
    match (images.dtype(), regions.dtype()) {
        _ if result.element_count()? == 0 => {}
        (DType::FLOAT32, DType::FLOAT32) => {
            pooling.run::<f32>(&pixels, &regions, result.elements_mut()?)?
        }
        (DType::FLOAT64, DType::FLOAT64) => {
            pooling.run::<f64>(&pixels, &regions, result.elements_mut()?)?
        }
        _ => bail!(
            Execution,
            "roi_align expects images and regions that are both float32 or both float64"
        ),
    }
    Ok(Tensor::from(result.f_permute([0, 3, 1, 2])?)
        .row_major()?
        .on_device(images.device())?
        .into())
}

/// A row-major copy in host memory.
fn private_copy(tensor: &Tensor) -> Result<Tensor> {
    let mut copy = Tensor::empty(tensor.sizes()?, tensor.dtype(), Device::CPU)?;
    copy.f_copy_(tensor)?;
    Ok(copy)
}

fn cast<T: NumCast>(number: impl num_traits::ToPrimitive) -> T {
    T::from(number).expect("any number has a nearest float")
}

impl Pooling {
    fn run<T: Float + Element>(
        &self,
        images: &Tensor,
        regions: &Tensor,
        result: &mut [T],
    ) -> Result<()> {
        let (mut images, mut regions) = (private_copy(images)?, private_copy(regions)?);
        let images: Vec<&[T]> =
            images.elements_mut()?.chunks(self.sides[0] * self.sides[1] * self.channels).collect();
        let results = result.chunks_mut(self.bins[0] * self.bins[1] * self.channels);
        for (&[image, left, top, right, bottom], result) in
            regions.elements_mut::<T>()?.as_chunks().0.iter().zip(results)
        {
            let Some(image) = image.to_usize().and_then(|image| images.get(image)) else {
                bail!(
                    Execution,
                    "roi_align: a region names image {} of {}",
                    cast::<f64>(image),
                    images.len()
                )
            };
            let ((down, rows), (across, columns)) =
                (self.samples(0, top, bottom)?, self.samples(1, left, right)?);
            let count: T = cast((down * across).max(1));
            for (bin, sums) in result.chunks_mut(self.channels).enumerate() {
                sums.fill(T::zero());
                for row in &rows[bin / self.bins[1]] {
                    if Operation::must_stop() {
                        bail!(Cancelled, "the call was stopped");
                    }
                    columns[bin % self.bins[1]]
                        .iter()
                        .for_each(|column| self.add_sample(image, row, column, sums));
                }
                sums.iter_mut().for_each(|sum| *sum = *sum / count);
            }
        }
        Ok(())
    }

    fn add_sample<T: Float>(
        &self,
        image: &[T],
        rows: &Sample<T>,
        columns: &Sample<T>,
        sums: &mut [T],
    ) {
        for &(row, row_weight) in rows {
            for &(column, column_weight) in columns {
                let pixel =
                    &image[(row * self.sides[1] + column) * self.channels..][..self.channels];
                let weight = row_weight * column_weight;
                sums.iter_mut().zip(pixel).for_each(|(sum, &value)| *sum = *sum + weight * value);
            }
        }
    }

    /// Along one axis of a region: how many samples a bin has, and for each bin those that touch the image.
    fn samples<T: Float>(
        &self,
        axis: usize,
        start: T,
        end: T,
    ) -> Result<(usize, Vec<Vec<Sample<T>>>)> {
        let (side, bins) = (self.sides[axis], self.bins[axis]);
        let [start, end] = [start, end]
            .map(|edge| edge * cast(self.scale) - cast(if self.is_aligned { 0.5 } else { 0.0 }));
        let bin_size =
            if self.is_aligned { end - start } else { (end - start).max(T::one()) } / cast(bins);
        let count = self.samples.or_else(|| bin_size.ceil().max(T::zero()).to_usize());
        let Some(count) = count.filter(|count| count.max(&1).saturating_mul(bins) <= MOST_SAMPLES)
        else {
            bail!(
                Execution,
                "roi_align: a region needs more than {MOST_SAMPLES} samples along one side"
            )
        };
        let sample = |bin: usize, index: usize| {
            let position = start
                + cast::<T>(bin) * bin_size
                + (cast::<T>(index) + cast(0.5)) * bin_size / cast(count);
            (position >= -T::one() && position <= cast(side)).then(|| {
                let position = position.max(T::zero()).min(cast(side - 1));
                let (low, fraction) =
                    (position.to_usize().unwrap_or(0).min(side - 1), position.fract());
                [(low, T::one() - fraction), ((low + 1).min(side - 1), fraction)]
            })
        };
        Ok((
            count,
            (0..bins)
                .map(|bin| (0..count).filter_map(|index| sample(bin, index)).collect())
                .collect(),
        ))
    }
}
