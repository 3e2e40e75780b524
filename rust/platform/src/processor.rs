//! The extensions that this processor has.

use std::fs;

/// The first of these that this processor lacks. They have PyTorch's names, in lower case.
pub fn missing_extension<'n>(mut needed: impl Iterator<Item = &'n str>) -> Option<&'n str> {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    needed.find(|name| !has(&info, name))
}

fn has(cpuinfo: &str, extension: &str) -> bool {
    let flag = match extension {
        "default" | "no avx" | "invalid_vec_isa" => return true,
        "avx512" => "avx512vl",
        "neon" => "asimd",
        "sve128" | "sve256" => "sve",
        other => other,
    };
    let mut lists =
        cpuinfo.lines().filter(|line| line.starts_with("flags") || line.starts_with("Features"));
    lists.next().is_some_and(|list| list.split_whitespace().any(|own| own == flag))
}

#[cfg(test)]
mod tests {
    use super::has;

    #[test]
    fn reads_the_lists_of_both_kinds_of_processor() {
        let (x86, arm) = ("flags\t: fpu avx2 avx512f\n", "Features\t: fp asimd sve\n");
        assert!(has(x86, "avx2") && !has(x86, "avx512") && !has(x86, "asimd"));
        assert!(has(arm, "asimd") && has(arm, "sve256") && !has(arm, "avx2"));
        assert!(has("", "default"));
    }
}
