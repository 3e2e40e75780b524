//! Finds out from a package's C++ source whether a call changes one of its buffers.

use std::collections::HashMap;

use super::source::all;

pub(super) fn writes_constant(source: &str) -> bool {
    let mut written: Vec<_> = [
        // A CPU kernel takes what it only reads as a pointer to const.
        all(r"\(\w+\*\)\((\w+)\.data_ptr", source),
        all(r"aoti_torch_\w+(?:_|_out)\((\w+)[,)]", source),
    ]
    .concat()
    .into_iter()
    .map(|[name]| name)
    .chain(written_by_triton(source))
    .collect();
    // A write to a view is a write to what it views.
    for [view, viewed] in all(r"auto (\w+) = (?:\w+\()*(\w+)", source).into_iter().rev() {
        if written.contains(&view) {
            written.push(viewed);
        }
    }
    all(r#"constants_info_\[\d+\]\.name = "(\w+)""#, source)
        .iter()
        .any(|[name]| written.contains(name))
}

/// The tensors that GPU kernels get as anything but an `in_ptr`, which is how Inductor names what a
/// kernel only reads.
fn written_by_triton(source: &str) -> Vec<String> {
    let parameters: HashMap<_, _> = all(r"void (call_\w+)\(([^)]*)\)", source)
        .into_iter()
        .map(|[kernel, list]| (kernel, list))
        .collect();
    let mut written = Vec::new();
    for [kernel, arguments] in all(r"(?m)^\s*(call_\w+)\((.*)\);", source) {
        let mut names = parameters.get(&kernel).into_iter().flat_map(|list| list.split(','));
        for argument in split_arguments(&arguments) {
            if !names.next().is_some_and(|parameter| parameter.contains(" in_ptr")) {
                let innermost = argument.rsplit('(').next().unwrap_or(argument);
                written.extend(innermost.split([',', ')']).next().map(|name| name.trim().into()));
            }
        }
    }
    written
}

/// Splits at the commas that are outside any parentheses.
fn split_arguments(list: &str) -> Vec<&str> {
    let mut depth = 0;
    list.split(|character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn writes(body: &str) -> bool {
        writes_constant(&format!(
            "static inline void call_add(
                const in_ptr0_type_& in_ptr0,
                const out_ptr0_type_& out_ptr0,
                int64_t xnumel
            ) {{}}
            constants_info_[0].name = \"total\";
            {body}"
        ))
    }

    #[test]
    fn a_gpu_kernel_writes_all_but_its_in_ptrs() {
        assert!(!writes("call_add(total, buf0, 1L);"));
        assert!(!writes("call_add(wrap(view(total, 1, sizes)), buf0, 1L);"));
        assert!(writes("call_add(wrap(view(buf0, 1, sizes)), total, 1L);"));
        assert!(writes("call_add(buf0, wrap(view(total, 1, sizes)), 1L);"));
        assert!(writes("auto buf1 = wrap(view(total, 1));\ncall_add(buf0, buf1, 1L);"));
    }

    #[test]
    fn an_unknown_kernel_writes_everything() {
        assert!(writes("call_other(total, buf0);"));
    }
}
