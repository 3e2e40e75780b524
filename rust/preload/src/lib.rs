//! Sets the defaults that libtorch's libraries take from the environment alone.
//!
//! OpenMP reads its own while it is being loaded. So this is a library by itself, which needs no
//! libtorch and is loaded before it.

use std::ffi::c_void;

use torchscope_platform as platform;

struct Setting {
    variable: &'static str,
    value: &'static str,
    /// Another variable by which the user may have chosen, and which this one would override.
    yields_to: Option<&'static str>,
}

const DEFAULTS: &[Setting] = &[
    // These caches are keyed by shape, so they fill up under inputs of changing size. ResNet-50
    // needs about 128 entries.
    Setting { variable: "LRU_CACHE_CAPACITY", value: "256", yields_to: None },
    Setting { variable: "TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT", value: "256", yields_to: None },
    Setting {
        variable: "ONEDNN_PRIMITIVE_CACHE_CAPACITY",
        value: "256",
        yields_to: Some("DNNL_PRIMITIVE_CACHE_CAPACITY"),
    },
    // A thread that waits for its team spins 300,000 times by default. This many still bridge the
    // gap between two operators, and cost far less when the processors turn out to be busy.
    Setting { variable: "GOMP_SPINCOUNT", value: "10000", yields_to: Some("OMP_WAIT_POLICY") },
];

const JNI_VERSION_1_8: i32 = 0x0001_0008;

/// The JVM calls this when it has loaded the library.
#[allow(unsafe_code, reason = "exporting a symbol counts as unsafe")]
#[unsafe(no_mangle)]
pub extern "system" fn JNI_OnLoad(_jvm: *mut c_void, _reserved: *mut c_void) -> i32 {
    let applies = |setting: &&Setting| setting.yields_to.and_then(std::env::var_os).is_none();
    let defaults = DEFAULTS.iter().filter(applies).map(|setting| (setting.variable, setting.value));
    platform::set_default_variables(&defaults.collect::<Vec<_>>());
    JNI_VERSION_1_8
}
