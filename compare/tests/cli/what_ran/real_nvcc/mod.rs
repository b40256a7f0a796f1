//! Projects that real nvcc builds, and that run on the mock of a GPU.

mod generated;
mod leftovers;
mod rebuilding;

use serde_json::Value;

use crate::real_nvcc::toolkit_root;
use crate::support::*;

/// A program that has the mock launch the kernel `k` for as long as the function `ns` says.
const MAIN: &str = r#"#include <cstdio>
#include <cstdlib>
extern "C" int ns();
__global__ void k(float* p) { *p += 1; }
int main() { char line[99]; snprintf(line, 99, "gpu k:5:%d", ns()); return system(line); }
"#;

/// A source whose `ns` makes [`MAIN`] three times slower if CUDA 13 compiled it. So a cell that
/// runs code from another toolkit's build shows no slowdown.
const LIBRARY: &str = r#"__global__ void k2(float* p) { *p += 1; }
extern "C" int ns() { return __CUDACC_VER_MAJOR__ == 13 ? 300000 : 100000; }
"#;

/// Makes a lab with real toolkits and a mock GPU, and with these files and their texts in the
/// project `p`. Unless they include a matrix, it gets one for `toolkits`, the inside of a TOML
/// array.
fn project(toolkits: &str, files: &[(&str, &str)]) -> Lab {
    let lab = Lab::real().with_mock_gpu().with_mock_program();
    let matrix = format!(
        "toolkits = [{toolkits}]\narch = 'sm_90'\n[floors]\nwall = '1h'\n[[programs]]\nname = 'p'\n"
    );
    lab.write("p/matrix.toml", &matrix);
    for (name, text) in files {
        lab.write(&format!("p/{name}"), text);
    }
    lab
}

/// Makes a [`project`] from a copy of `tests/data/builds/{name}`, which has its own matrix.
fn stored_project(name: &str) -> Lab {
    let lab = project("", &[]);
    lab.run_program("cp", &format!("-rT '{PACKAGE}/tests/data/builds/{name}' p"));
    lab
}

/// Appends keys to the program's table in the matrix of a [`project`], or further tables.
fn add_to_matrix(lab: &Lab, lines: &str) {
    lab.append("p/matrix.toml", &format!("\n{lines}\n"));
}

/// Runs a shell command in the project `p` as its user would, with nvcc 12.4 on `PATH`.
fn by_hand(lab: &Lab, command: &str) {
    let toolkit = toolkit_root("12.4");
    lab.run_shell(&format!("PATH='{toolkit}/bin':$PATH; cd p; {command}"));
}

/// Builds the project `p` into `bundle` with these options, and returns the kernels of every binary
/// of every cell. Their names and figures show what was really compiled.
fn build_kernels(lab: &Lab, options: &str) -> Vec<Value> {
    lab.run(&format!("build p --arch sm_90 -o bundle {options}"))
        .exits(0);
    let manifest = lab.read_json("bundle/bundle.json");
    array(&manifest["contents"]["code"], "builds")
        .iter()
        .flat_map(|build| array(&build["binary"], "kernels"))
        .cloned()
        .collect()
}
