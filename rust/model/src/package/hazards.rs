//! Finds the places where the values in a request could make a package's code end the process.
//!
//! A failed check inside an OpenMP region aborts, one on a GPU leaves CUDA unusable, and an integer
//! division by zero traps. The operators that a package calls directly get none of our guards.

use std::collections::HashMap;

use regex_lite::Regex;
use torchscope_torch::Device;

use super::source::all;
use crate::guards;

/// The first hazard in all of a package's source files, in words that follow "its code".
pub(super) fn find(sources: &str, device: Device) -> Option<String> {
    let called = all(r"(?:aoti_torch_(?:cpu_|cuda_)?|aten::)(\w+)", sources);
    if sources.contains("index out of bounds") || sources.contains("tl.device_assert(") {
        Some("looks up elements by an index that may be out of range".into())
    } else if let Some([name]) = called.iter().find(|[name]| guards::checks_values_of(name, device))
    {
        Some(format!("calls {name}, which trusts the values that it is given"))
    } else if !device.is_cuda() && sources.split("extern \"C\"").any(divides_by_data) {
        Some("divides by integers that may be zero".into())
    } else {
        None
    }
}

/// What a kernel's variable holds, if it follows from the elements of a tensor.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Data {
    /// The result of a comparison, which may choose between numbers of either kind.
    Flag,
    Integer,
    Real,
}

impl Data {
    fn of_type(name: &str) -> Self {
        match name {
            "bool" => Self::Flag,
            _ if name.contains("int") || name.contains("char") || name == "short" => Self::Integer,
            _ => Self::Real,
        }
    }
}

/// Follows data through a CPU kernel, in which each line defines at most one variable.
fn divides_by_data(kernel: &str) -> bool {
    let pattern = |text| Regex::new(text).expect("the patterns here are valid");
    let variable = pattern(r"\b(?:tmp|\w*_ptr)\w*");
    let assignment = pattern(r"^\s*(?:auto )?(tmp\w*)(?:\[[^=]*\])? =(.*)");
    let spill = pattern(r"^\s*(tmp\w*)\.store\((tmpbuf\w*)");
    let conversion = pattern(r"^\s*(?:c10|at::vec)::convert<(?:at::)?(\w+)");
    let division =
        pattern(r"(?: [/%] |(?:_integral|_integer|\bmod)\([^,]*, )(?:decltype\()?(tmp\w*)");

    let pointers = all(r"(\w+)\* (\w*_ptr\d+)", kernel);
    let mut data: HashMap<&str, Data> =
        pointers.iter().map(|[of, name]| (name.as_str(), Data::of_type(of))).collect();
    // The variables whose value a lambda has yet to return.
    let mut pending = Vec::new();
    for line in kernel.lines() {
        if division
            .captures_iter(line)
            .any(|found| data.get(&found[1]).is_some_and(|&kind| kind != Data::Real))
        {
            return true;
        }
        let (name, value) = if let Some((_, [name, value])) =
            assignment.captures(line).map(|found| found.extract())
        {
            if !value.ends_with(';') {
                pending.push(name);
            }
            (name, value)
        } else if let Some((_, [value, name])) = spill.captures(line).map(|found| found.extract()) {
            (name, value)
        } else if let Some(name) = line.contains("return ").then(|| pending.pop()).flatten() {
            (name, line)
        } else {
            continue;
        };
        let widest =
            variable.find_iter(value).filter_map(|used| data.get(used.as_str()).copied()).max();
        let is_comparison =
            [" < ", " > ", " <= ", " >= ", " == ", " != "].iter().any(|sign| value.contains(sign));
        match (widest, conversion.captures(value)) {
            (None, _) => data.remove(name),
            (_, Some(to)) => data.insert(name, Data::of_type(&to[1])),
            _ if is_comparison && !value.contains('?') => data.insert(name, Data::Flag),
            (Some(kind), None) => data.insert(name, kind),
        };
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_hazard(lines: &[&str]) -> bool {
        let head = "extern \"C\" void kernel(const int64_t* in_ptr0, const float* in_ptr1)
            auto tmp0 = in_ptr0[x0];
            auto tmp1 = in_ptr1[x0];
            auto tmp2 = static_cast<int64_t>(3);\n";
        find(&(head.to_owned() + &lines.join("\n")), Device::CPU).is_some()
    }

    #[test]
    fn only_an_integer_divisor_that_comes_from_data_is_a_hazard() {
        assert!(!is_hazard(&["auto tmp3 = tmp0 / tmp2;", "auto tmp4 = tmp1 / tmp1;"]));
        assert!(!is_hazard(&[
            "auto tmp3 = c10::convert<float>(tmp0);",
            "auto tmp4 = tmp1 / tmp3;"
        ]));
        assert!(is_hazard(&["auto tmp3 = tmp2 / tmp0;"]));
        assert!(is_hazard(&[
            "auto tmp3 = c10::convert<int64_t>(tmp1);",
            "auto tmp4 = mod(tmp2, tmp3);"
        ]));
        assert!(is_hazard(&["auto tmp3 = floor_divide_integral(tmp2, decltype(tmp0)::set(1));"]));
        assert!(is_hazard(&[
            "auto tmp3 = [&]",
            "{",
            "return tmp0;",
            "}",
            "auto tmp4 = tmp3();",
            "x = tmp2 % tmp4;"
        ]));
    }

    #[test]
    fn which_called_operators_are_hazards_depends_on_the_device() {
        let on_both = |call| [Device::CPU, Device(0)].map(|device| find(call, device).is_some());
        assert_eq!(on_both("aoti_torch_cpu__embedding_bag(table)"), [true, true]);
        assert_eq!(on_both("aoti_torch_index_put_out(target)"), [false, true]);
        assert_eq!(on_both("aoti_torch_cuda_convolution(image)"), [false, false]);
    }
}
