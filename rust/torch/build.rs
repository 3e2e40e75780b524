//! Compiles the C++ bridge against the libtorch that `torch-sys` found.

use std::path::PathBuf;

fn main() {
    let lib = PathBuf::from(std::env::var_os("DEP_TCH_LIBTORCH_LIB").expect("set by torch-sys"));
    cxx_build::bridge("src/bridge.rs")
        .std("c++23")
        .define("_GLIBCXX_USE_CXX11_ABI", "1")
        .flag("-isystem")
        .flag(lib.with_file_name("include"))
        .opt_level(2)
        .warnings_into_errors(true)
        .compile("torchscope-bridge");
    println!("cargo::rerun-if-changed=src/bridge.rs");
    println!("cargo::rerun-if-changed=cpp");
}
