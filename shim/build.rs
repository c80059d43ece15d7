//! Gives the shim the name by which one copy of it knows another, whatever their files are called.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcudatrace.so");
    // Wrappers that were handed out, and thread-exit handlers, point into the shim for good.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
