//! The library with two more entry points, for tests that inject faults. It is never published.

mod boundary;
mod completion;
mod entry_points;
mod host;
mod java;
mod logging;

use jni::objects::JClass;
use jni::{EnvUnowned, jni_mangle};

#[allow(unsafe_code, reason = "exporting a symbol counts as unsafe")]
#[jni_mangle("dev.torchscope.TestHooks")]
pub fn fail_allocation<'local>(_: EnvUnowned<'local>, _: JClass<'local>, nth: i64) -> bool {
    torchscope_memory::fail_allocation(nth as usize)
}

#[allow(unsafe_code, reason = "exporting a symbol counts as unsafe")]
#[jni_mangle("dev.torchscope.TestHooks")]
pub fn panic<'local>(env: EnvUnowned<'local>, _: JClass<'local>, caller: JClass<'local>) {
    boundary::enter(env, &caller, |_| panic!("on request"))
}
