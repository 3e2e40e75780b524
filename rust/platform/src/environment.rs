//! Sets environment variables in a process whose other threads may be reading them.

use std::ffi::{CString, c_char};
use std::ptr;

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// Adds each variable that is not set already.
///
/// `setenv` may free the array that a JVM thread is walking in `getenv`. This publishes a new array
/// and frees nothing.
pub fn set_default_variables(defaults: &[(&str, &str)]) {
    let added = defaults
        .iter()
        .filter(|(name, _)| std::env::var_os(name).is_none())
        .filter_map(|(name, value)| CString::new(format!("{name}={value}")).ok());
    let mut entries: Vec<*mut c_char> = added.map(CString::into_raw).collect();
    // SAFETY: `environ` is null or a null-terminated array, and so is its replacement, which lives
    // for ever. A reader sees one or the other, since an aligned pointer is stored whole.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            entries.push(*entry);
            entry = entry.add(1);
        }
        entries.push(ptr::null_mut());
        std::sync::atomic::fence(std::sync::atomic::Ordering::Release);
        environ = entries.leak().as_mut_ptr();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_is_set_is_respected() {
        set_default_variables(&[("TORCHSCOPE_TEST_A", "first")]);
        set_default_variables(&[("TORCHSCOPE_TEST_A", "second"), ("TORCHSCOPE_TEST_B", "new")]);
        assert_eq!(std::env::var("TORCHSCOPE_TEST_A").unwrap(), "first");
        assert_eq!(std::env::var("TORCHSCOPE_TEST_B").unwrap(), "new");
    }
}
