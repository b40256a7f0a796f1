//! The checked-in bindings must be what bindgen makes of the header.

use std::{env, fs};

#[test]
fn bindings_match_the_header() {
    let generated = bindgen::builder()
        .header("include/cuda_compare_abi.h")
        .allowlist_type("cuda_compare_.*")
        .allowlist_var("CUDA_COMPARE_.*")
        .layout_tests(false)
        .generate()
        .expect("bindgen needs libclang, which ci/test sets up")
        .to_string();
    if env::var_os("UPDATE_BINDINGS").is_some() {
        fs::write("src/bindings.rs", &generated).unwrap();
    }
    let stored = fs::read_to_string("src/bindings.rs").unwrap();
    assert!(
        stored == generated,
        "run `UPDATE_BINDINGS=1 cargo test -p cuda-shim --test bindings`"
    );
}
