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
    let mut called = all(r"(?:aoti_torch_(?:cpu_|cuda_)?|aten::)([\w.]+)", sources);
    called.extend(all(r"(quantized::\w+)", sources));
    // Division is checked only in its overloads with a rounding mode.
    called.retain(|[name]| !name.starts_with("div") || name.contains("_mode"));
    // A number that `item` took from a tensor reaches a kernel as a size does.
    let sizes_are_data = sources.contains("aoti_torch_item_");
    if sources.contains("index out of bounds") || sources.contains("tl.device_assert(") {
        Some("looks up elements by an index that may be out of range".into())
    } else if sources.contains("? 0 : (throw ") {
        Some("asserts a condition on its data".into())
    } else if let Some([name]) = called.iter().find(|[name]| guards::checks_values_of(name, device))
    {
        Some(format!("calls {name}, which trusts the values that it is given"))
    } else if !device.is_cuda()
        && sources.split("extern \"C\"").any(|kernel| divides_by_data(kernel, sizes_are_data))
    {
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
fn divides_by_data(kernel: &str, sizes_are_data: bool) -> bool {
    let pattern = |text| Regex::new(text).expect("the patterns here are valid");
    let variable = pattern(r"\b(?:tmp|ks|\w*_ptr)\w*");
    let assignment = pattern(r"^\s*(?:auto )?(tmp\w*)(?:\[[^=]*\])? =(.*)");
    let spill = pattern(r"^\s*(tmp\w*)\.store\((tmpbuf\w*)");
    let conversion = pattern(r"^\s*(?:c10|at::vec)::convert<(?:at::)?(\w+)");
    let division =
        pattern(r"(?: [/%] |(?:_integral|_integer|\bmod)\([^,]*, )(?:decltype\()?((?:tmp|ks)\w*)");

    let mut parameters = all(r"(\w+)\* (\w*_ptr\d+)", kernel);
    parameters.extend(all(r"(\w+) (ks\d+)", kernel).into_iter().filter(|_| sizes_are_data));
    let mut data: HashMap<&str, Data> =
        parameters.iter().map(|[of, name]| (name.as_str(), Data::of_type(of))).collect();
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
            // A constant is no data, but a choice between real ones is no integer either.
            (None, _)
                if value.contains("static_cast<float>")
                    || value.contains("static_cast<double>") =>
            {
                data.insert(name, Data::Real)
            }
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
    fn a_choice_between_real_constants_is_no_integer() {
        let choice = |of| {
            format!(
                "auto tmp3 = tmp1 > tmp1;\nauto tmp4 = static_cast<{of}>(2);\nauto tmp5 = tmp3 ? tmp4 : tmp4;"
            )
        };
        assert_eq!(
            ["float", "int64_t"].map(|of| is_hazard(&[&choice(of), "x = tmp2 / tmp5;"])),
            [false, true]
        );
    }

    #[test]
    fn a_size_is_data_only_where_one_comes_from_a_tensor() {
        let kernel = "extern \"C\" void kernel(const int64_t ks0)\nauto tmp0 = ks0;\nauto tmp1 = x / tmp0;\n";
        let is_hazard = |wrapper: &str| find(&(wrapper.to_owned() + kernel), Device::CPU).is_some();
        assert_eq!(["", "aoti_torch_item_int64(n)"].map(is_hazard), [false, true]);
    }

    #[test]
    fn an_assertion_in_a_kernel_is_a_hazard() {
        assert!(is_hazard(&["(tmp0 ? 0 : (throw std::runtime_error(\"negative\"), 0));"]));
    }

    #[test]
    fn which_called_operators_are_hazards_depends_on_the_device() {
        let on_both = |call| [Device::CPU, Device(0)].map(|device| find(call, device).is_some());
        assert_eq!(on_both("aoti_torch_cpu__embedding_bag(table)"), [true, true]);
        assert_eq!(on_both("aoti_torch_index_put_out(target)"), [false, true]);
        assert_eq!(on_both("quantized::embedding_bag_byte"), [true, true]);
        assert_eq!(on_both("aten::div.Tensor aoti_torch_cpu_div_Tensor"), [false, false]);
        assert_eq!(on_both("aoti_torch_cuda_convolution(image)"), [false, false]);
    }
}
