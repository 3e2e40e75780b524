//! What a package's compiled code assumes about its inputs, and never checks by default.
//!
//! It is read from the C++ source that the package carries, which is the only record of it. The
//! library's own optional checks read past a shape of too few dimensions, and refuse a batch of one.

use std::collections::HashMap;

use torchscope_torch::{DType, Device, Result, Stack, Tensor, Value, bail};

use super::RECORD;
use super::source::all;
use super::writes::writes_constant;

pub(crate) struct Contract {
    inputs: Vec<Input>,
    pub weight_bytes: usize,
    /// Whether a call changes one of the package's buffers.
    pub writes_state: bool,
    /// Whether the code calls an operator by name, which may be a custom one.
    pub calls_extensions: bool,
}

struct Input {
    dtype: String,
    /// Even a package for a GPU may take some inputs on the CPU.
    is_on_gpu: bool,
    /// The least and the most for each dimension.
    bounds: Vec<(i64, i64)>,
    /// C++ expressions in symbols such as `s0`. Empty for an input that no kernel reads.
    sizes: Vec<String>,
    strides: Vec<String>,
    /// The strides that are the same for all sizes, by dimension.
    fixed_strides: HashMap<usize, i64>,
    /// From the package's record, which then also stands in for `sizes` and `strides`.
    layout: Option<Vec<usize>>,
}

impl Contract {
    /// `layouts` are those of the package's record, if it has one.
    pub fn read(source: &str, layouts: Option<&[Vec<usize>]>) -> Result<Self> {
        let names = all(r#"inputs_info_\[\d+\]\.name = "(\w+)""#, source);
        let inputs =
            names.iter().map(|[name]| Input::read(name, source)).collect::<Option<Vec<_>>>();
        // Without any of these, sizes that must agree cannot be told from those that need not.
        let has_symbols = |inputs: &Vec<Input>| {
            layouts.is_some()
                || dynamic_sizes(inputs) <= 1
                || inputs.iter().any(|input| !input.sizes.is_empty())
        };
        let Some(mut inputs) = inputs.filter(has_symbols) else {
            bail!(Load, "the package does not say what its inputs must be. {RECORD}.");
        };
        if let Some(layouts) = layouts {
            if !layouts.iter().map(Vec::len).eq(inputs.iter().map(|input| input.bounds.len())) {
                bail!(Load, "the package's record is that of another program.");
            }
            inputs
                .iter_mut()
                .zip(layouts)
                .for_each(|(input, layout)| input.follow_record(layout.clone()));
        }
        Ok(Self {
            inputs,
            calls_extensions: source.contains("aoti_torch_proxy_executor_call_function("),
            weight_bytes: all(r"\]\.data_size = (\d+);", source)
                .iter()
                .filter_map(|[bytes]| bytes.parse::<usize>().ok())
                .sum(),
            writes_state: writes_constant(source),
        })
    }

    pub fn has_dynamic_sizes(&self) -> bool {
        dynamic_sizes(&self.inputs) > 0
    }

    /// Checks the tensors, each named by its path, and gives them the layout that the code expects.
    pub fn admit(&self, mut tensors: Vec<(String, Tensor)>, device: Device) -> Result<Stack> {
        if tensors.len() != self.inputs.len() {
            bail!(Argument, "takes {} tensor(s), got {}", self.inputs.len(), tensors.len());
        }
        for (input, (path, tensor)) in self.inputs.iter().zip(&mut tensors) {
            *tensor = input.place(path, tensor, device)?;
        }
        let mut symbols = HashMap::new();
        for (input, (path, tensor)) in self.inputs.iter().zip(&tensors) {
            input.check_alone(path, tensor)?;
            for (symbol, &size) in input.sizes.iter().zip(tensor.sizes()?) {
                symbols.entry(symbol.as_str()).or_insert(size);
            }
        }
        self.inputs
            .iter()
            .zip(&tensors)
            .map(|(input, (path, tensor))| input.conform(path, tensor, &symbols))
            .collect()
    }
}

fn dynamic_sizes(inputs: &[Input]) -> usize {
    inputs.iter().flat_map(|input| &input.bounds).filter(|(least, most)| least != most).count()
}

impl Input {
    /// The code's own least sizes are those of a symbol of 2, and the record has the real ones.
    fn follow_record(&mut self, layout: Vec<usize>) {
        (self.layout, self.sizes, self.strides) = (Some(layout), Vec::new(), Vec::new());
        self.bounds
            .iter_mut()
            .filter(|(least, most)| least != most)
            .for_each(|(least, _)| *least = 1);
    }

    fn read(name: &str, source: &str) -> Option<Self> {
        let [dtype] =
            all(&format!(r"\b{name}_expected_dtype = aoti_torch_dtype_(\w+)\("), source).pop()?;
        let list = |text: &str| {
            text.split(',')
                .map(|item| item.trim().to_owned())
                .filter(|item| !item.is_empty())
                .collect::<Vec<_>>()
        };
        let assertion = format!(r"assert_size_stride\({name}, \{{([^}}]*)\}}, \{{([^}}]*)\}}");
        let layout = all(&assertion, source).into_iter().next();
        let [sizes, strides] = layout.unwrap_or_default().map(|text| list(&text));
        let is_on_gpu = all(&format!(r"\b{name}_expected_device_type = (\d+);"), source)
            .pop()
            .is_some_and(|[code]| code != "0");

        let fixed = all(&format!(r"if \((\d+) != {name}_size\[(\d+)\]\)"), source).into_iter();
        let ranged = all(&format!(r"if \({name}_size\[(\d+)\] ([<>]) (\d+)\)"), source);
        let mut bounds = vec![(1, i64::MAX); sizes.len()];
        for [axis, relation, size] in
            fixed.map(|[size, axis]| [axis, "=".into(), size]).chain(ranged)
        {
            let (axis, size): (usize, i64) =
                (axis.parse().ok().filter(|&axis| axis < 64)?, size.parse().ok()?);
            bounds.resize(bounds.len().max(axis + 1), (1, i64::MAX));
            match relation.as_str() {
                "=" => bounds[axis] = (size, size),
                ">" => bounds[axis].1 = size,
                // The exporter writes 2 for every dynamic size that was allowed to be 1.
                _ => bounds[axis].0 = if size == 2 { 1 } else { size },
            }
        }
        let fixed_strides = all(&format!(r"if \((\d+) != {name}_stride\[(\d+)\]\)"), source);
        let fixed_strides = fixed_strides
            .iter()
            .map(|[stride, axis]| axis.parse().ok().zip(stride.parse().ok()))
            .collect::<Option<_>>()?;
        Some(Self { dtype, is_on_gpu, bounds, sizes, strides, fixed_strides, layout: None })
    }

    /// The compiled code would take any address for one on the device that it expects.
    fn place(&self, path: &str, tensor: &Tensor, device: Device) -> Result<Tensor> {
        if tensor.device() != device {
            bail!(Argument, "'{path}' is on {}, and the package is on {device}", tensor.device());
        }
        if device.is_cuda() && !self.is_on_gpu {
            tensor.on_device(Device::CPU)
        } else {
            Ok(tensor.clone())
        }
    }

    fn check_alone(&self, path: &str, tensor: &Tensor) -> Result<()> {
        if !tensor.is_strided() || DType::named(&self.dtype) != Some(tensor.dtype()) {
            bail!(Argument, "'{path}' expects a dense tensor of {}", self.dtype.to_uppercase());
        }
        let sizes = tensor.sizes()?;
        if sizes.len() != self.bounds.len()
            || !sizes
                .iter()
                .zip(&self.bounds)
                .all(|(size, &(least, most))| (least..=most).contains(size))
        {
            let describe = |&(least, most): &(i64, i64)| match most {
                _ if least == most => least.to_string(),
                i64::MAX => format!("{least} or more"),
                _ => format!("{least} to {most}"),
            };
            bail!(
                Argument,
                "'{path}' expects shape [{}], got {sizes:?}",
                self.bounds.iter().map(describe).collect::<Vec<_>>().join(", ")
            );
        }
        Ok(())
    }

    fn conform(&self, path: &str, tensor: &Tensor, symbols: &HashMap<&str, i64>) -> Result<Value> {
        let sizes = tensor.sizes()?;
        for (axis, (expression, &size)) in self.sizes.iter().zip(sizes).enumerate() {
            // What cannot be worked out must at least be the same wherever it stands.
            let expected =
                evaluate(expression, symbols).or_else(|| symbols.get(expression.as_str()).copied());
            if let Some(expected) = expected.filter(|&expected| expected != size) {
                bail!(
                    Argument,
                    "'{path}' has shape {sizes:?}, but the other sizes call for {expected} in dimension {axis}"
                );
            }
        }
        match self.strides_for(sizes, symbols) {
            None => Ok(tensor.row_major()?.into()),
            Some(strides)
                if tensor
                    .stride()
                    .iter()
                    .zip(&strides)
                    .zip(sizes)
                    .all(|((has, wants), &size)| has == wants || size == 1) =>
            {
                Ok(tensor.into())
            }
            Some(strides) => {
                let mut copy: Tensor = tensor
                    .f_new_empty_strided(
                        sizes,
                        strides,
                        (tensor.f_kind()?, tch::Tensor::device(tensor)),
                    )?
                    .into();
                copy.f_copy_(tensor)?;
                Ok(copy.into())
            }
        }
    }

    /// `None` where the package does not say, which only one with trusted inputs may leave open.
    fn strides_for(&self, sizes: &[i64], symbols: &HashMap<&str, i64>) -> Option<Vec<i64>> {
        if let Some(layout) = &self.layout {
            let (mut strides, mut filled) = (vec![0; sizes.len()], 1_i64);
            for &axis in layout.iter().rev() {
                strides[axis] = filled;
                filled = filled.saturating_mul(sizes[axis].max(1));
            }
            return Some(strides);
        }
        let stride = |axis: usize| {
            let fixed = self.fixed_strides.get(&axis).copied();
            fixed
                .or_else(|| evaluate(self.strides.get(axis)?, symbols))
                .or((sizes[axis] == 1).then_some(1))
        };
        (0..sizes.len()).map(stride).collect()
    }
}

/// The value of a sum of products, such as `(-1L) + 2L*s0`. `None` for anything else.
fn evaluate(expression: &str, symbols: &HashMap<&str, i64>) -> Option<i64> {
    let factor = |text: &str| {
        let text = text.trim();
        let number = text.strip_prefix('(').and_then(|text| text.strip_suffix(')')).unwrap_or(text);
        number.trim_end_matches('L').parse().ok().or_else(|| symbols.get(text).copied())
    };
    let product =
        |term: &str| term.split('*').try_fold(1_i64, |all, text| all.checked_mul(factor(text)?));

    expression.split('+').try_fold(0_i64, |all, term| all.checked_add(product(term)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evaluates_sums_of_products() {
        let symbols = HashMap::from([("s0", 5), ("s1", 7)]);
        let values = ["3L", "(-1L) + 2L*s0", "4L*s0*s1", "s9", "std::max(s0)"]
            .map(|text| evaluate(text, &symbols));
        assert_eq!(values, [Some(3), Some(9), Some(140), None, None]);
    }
}
