//! Says how the library is to be linked.

fn main() {
    // It owns libtorch's allocator, so it must never be unloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
