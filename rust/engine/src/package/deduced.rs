//! Works out an input's sizes where a package asserts none, as those of PyTorch 2.11 do not.
//!
//! Its code takes each symbol from the first input that has it, and records only the bounds of every
//! other size. That is enough where just one symbol could have given those bounds.

use std::collections::HashMap;

use super::source::all;

/// Each size of a row-major input, as a number or a symbol. `None` if that would take a guess.
pub(super) fn sizes(name: &str, bounds: &[(i64, i64)], source: &str) -> Option<Vec<String>> {
    let fixed_strides: HashMap<_, _> =
        all(&format!(r"if \((\d+) != {name}_stride\[(\d+)\]\)"), source)
            .into_iter()
            .map(|[stride, axis]| (axis, stride))
            .collect();
    let (mut sizes, mut stride) = (Vec::new(), Some(1_i64));
    for (axis, &(least, most)) in bounds.iter().enumerate().rev() {
        let (axis, fixed) = (axis.to_string(), (least == most).then_some(least));
        let is_row_major =
            fixed_strides.get(&axis).cloned() == stride.map(|stride| stride.to_string());
        if fixed != Some(1) && !is_row_major {
            return None;
        }
        sizes
            .insert(0, fixed.map(|size| size.to_string()).or_else(|| symbol(name, &axis, source))?);
        stride = stride.zip(fixed).and_then(|(stride, size)| stride.checked_mul(size));
    }
    Some(sizes)
}

fn symbol(name: &str, axis: &str, source: &str) -> Option<String> {
    let symbols = all(r"int64_t (s\d+) = (\w+)_size\[(\d+)\];", source);
    if let Some([own, ..]) = symbols.iter().find(|[_, input, at]| input == name && at == axis) {
        return Some(own.clone());
    }
    if symbols.len() != all::<1>(r"int64_t (s\d+) = ", source).len() {
        return None;
    }
    // A derived size is a whole multiple of a symbol plus a constant, and its range is as many times wider.
    let (least, most) = range(name, axis, source)?;
    let mut candidates = symbols.iter().filter_map(|[symbol, input, at]| {
        let bounds = range(input, at, source)?;
        ((most - least).checked_rem(bounds.1 - bounds.0) == Some(0)).then_some((symbol, bounds))
    });
    let (symbol, bounds) = candidates.next()?;
    (bounds == (least, most) && candidates.next().is_none()).then(|| symbol.clone())
}

/// `None` for a size with no upper bound.
fn range(name: &str, axis: &str, source: &str) -> Option<(i64, i64)> {
    let bound = |relation| {
        let [size] =
            all(&format!(r"if \({name}_size\[{axis}\] {relation} (\d+)\)"), source).pop()?;
        size.parse().ok()
    };
    bound('<').zip(bound('>'))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes of `mask`, given the most for its two and for those of `x`, which has the symbols.
    fn sizes_of_mask(x: [i64; 2], mask: [i64; 2], unit_stride: usize) -> Option<Vec<String>> {
        let mut source = "int64_t s1 = x_size[0]; int64_t s2 = x_size[1];".to_owned();
        source += &format!("if (1 != mask_stride[{unit_stride}])");
        for (name, most) in [("x", x), ("mask", mask)] {
            for (axis, most) in most.into_iter().enumerate() {
                source +=
                    &format!("if ({name}_size[{axis}] < 2) if ({name}_size[{axis}] > {most})");
            }
        }
        sizes("mask", &mask.map(|most| (1, most)), &source)
    }

    #[test]
    fn a_size_is_the_one_symbol_that_has_its_bounds() {
        assert_eq!(sizes_of_mask([64, 128], [128, 64], 1).unwrap(), ["s2", "s1"]);
    }

    #[test]
    fn nothing_is_guessed() {
        assert_eq!(sizes_of_mask([64, 64], [64, 64], 1), None);
        // Its second size could be 2 * s1 - 2.
        assert_eq!(sizes_of_mask([64, 126], [64, 126], 1), None);
        assert_eq!(sizes_of_mask([64, 128], [64, 128], 0), None);
    }
}
