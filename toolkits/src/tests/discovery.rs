//! Toolkits that are installed are found and described.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use model::cuda::known_archs;

use super::fixtures::{TestMachine, nvcc_script, write};
use super::{assert_fails_with, version};
use crate::{Origin, discover, process};

#[test]
fn each_working_toolkit_is_listed_once() {
    let machine = TestMachine::new();
    let real = machine.install("cuda-12.4", "12.4.131");
    // The cache is always searched, but a name with a leading dot marks an unfinished download.
    machine.install("cache/debian/11.8", "11.8.89");
    machine.install("cache/debian/.11.2.partial", "11.2.152");
    // The link and the launcher both lead to 12.4 again.
    symlink(&real, machine.root.join("cuda")).unwrap();
    write(
        &machine.root.join("launcher/nvcc"),
        &format!("#!/bin/sh\nexec {}/bin/nvcc \"$@\"", real.display()),
    );
    write(&machine.root.join("broken/bin/nvcc"), "#!/bin/sh\nexit 1");

    let found = machine
        .offline_store(&["cuda", "cuda-12.4/bin", "launcher", "broken", "absent"])
        .installed();
    let summary: Vec<_> = found
        .iter()
        .map(|toolkit| (toolkit.version, toolkit.origin))
        .collect();
    assert_eq!(
        summary,
        [
            (version("11.8.89"), Origin::Fetched),
            (version("12.4.131"), Origin::Installed)
        ]
    );
    assert_eq!(found[1].root, real);
    assert_eq!(found[1].archs, [80, 90]);
    assert_eq!(found[1].library_dirs(), [real.join("lib64")]);
}

#[test]
fn the_newest_matching_patch_is_chosen() {
    let machine = TestMachine::new();
    for (place, version) in [("a", "12.4.99"), ("b", "12.4.131"), ("c", "12.9.86")] {
        machine.install(place, version);
    }
    let store = machine.offline_store(&["a", "b", "c"]);
    assert_eq!(
        store.toolkit(version("12.4")).unwrap().root,
        machine.root.join("b")
    );
    assert_eq!(
        store.toolkit(version("12.4.99")).unwrap().root,
        machine.root.join("a")
    );
    assert_eq!(
        store.runtime(version("12.4")).unwrap().library,
        machine.root.join("b/lib64/libcudart.so.12.4.131")
    );
}

#[test]
fn a_path_may_be_the_root_its_bin_or_nvcc() {
    let machine = TestMachine::new();
    let root = machine.install("my cuda", "12.4.131");
    let store = machine.offline_store(&[]);
    for wrapper in [vec![], vec!["env".to_owned()]] {
        for path in [root.clone(), root.join("bin"), root.join("bin/nvcc")] {
            let toolkit = store.toolkit_at(Some(&path), &wrapper).unwrap();
            assert_eq!(toolkit.root, root);
            assert_eq!(toolkit.tool("ptxas"), root.join("bin/ptxas"));
            assert!(toolkit.runtime.is_some());
        }
    }
    assert_fails_with(
        store.toolkit_at(Some(&machine.root), &[]),
        "there is no nvcc at",
    );
}

#[test]
fn a_wrapper_can_supply_a_toolkit_that_is_not_visible_here() {
    let machine = TestMachine::new();
    write(
        &machine.root.join("image/bin/nvcc"),
        &nvcc_script("11.4.152"),
    );
    let outside = machine.install("cuda", "12.4.131");
    // Like a container, the wrapper has another toolkit at a path that also exists outside.
    let script = machine.root.join("enter");
    let answer = format!("echo '#$ _HERE_={}/bin' >&2", outside.display());
    write(
        &script,
        &format!(
            "#!/bin/sh\n{answer}\nshift\nexec {}/image/bin/nvcc \"$@\"",
            machine.root.display()
        ),
    );

    let toolkit = machine
        .offline_store(&[])
        .toolkit_at(None, &[script.display().to_string()])
        .unwrap();
    assert_eq!(toolkit.version, version("11.4.152"));
    assert_eq!(toolkit.root, outside);
    assert_eq!(toolkit.runtime, None);
    assert!(toolkit.library_dirs().is_empty());
    assert_eq!(
        toolkit.command("cuobjdump").get_args().collect::<Vec<_>>(),
        ["cuobjdump"]
    );
    assert!(
        process::stdout(toolkit.command("nvcc").arg("--version"))
            .unwrap()
            .contains("V11.4.152")
    );
}

#[test]
fn a_failing_wrapper_is_quoted() {
    let machine = TestMachine::new();
    let wrapper = ["sh", "-c", "echo no such image >&2; exit 3"].map(String::from);
    assert_fails_with(
        machine.offline_store(&[]).toolkit_at(None, &wrapper),
        "no such image",
    );
}

#[test]
fn an_nvcc_that_cannot_list_architectures_gets_the_table() {
    let machine = TestMachine::new();
    let root = machine.install("cuda", "10.2.89");
    // The mock of nvcc answers `--list-gpu-arch` with `printf`, so this makes that option fail.
    write(
        &root.join("bin/nvcc"),
        &nvcc_script("10.2.89").replace("printf", "false"),
    );
    let toolkit = machine
        .offline_store(&[])
        .toolkit_at(Some(&root), &[])
        .unwrap();
    assert_eq!(Some(toolkit.archs), known_archs(version("10.2")));
    assert_eq!(toolkit.runtime.unwrap().soname, "libcudart.so.10.2");
}

#[test]
fn a_runtime_without_a_link_name_gets_one_in_the_cache() {
    let machine = TestMachine::new();
    write(
        &machine.root.join("wheel/bin/nvcc"),
        &nvcc_script("13.0.88"),
    );
    write(&machine.root.join("wheel/lib/libcudart.so.13"), "runtime");
    let runtime = machine
        .offline_store(&["wheel"])
        .runtime(version("13.0"))
        .unwrap();
    assert!(runtime.link_dir.starts_with(machine.root.join("cache")));
    assert_eq!(
        fs::read_to_string(runtime.link_dir.join("libcudart.so")).unwrap(),
        "runtime"
    );
}

#[test]
fn the_fingerprint_changes_only_with_the_compiler() {
    let machine = TestMachine::new();
    let root = machine.install("cuda", "12.4.131");
    let fingerprint = || {
        machine
            .offline_store(&[])
            .toolkit_at(Some(&root), &[])
            .unwrap()
            .fingerprint
    };
    let before = fingerprint();
    assert_eq!(fingerprint(), before);
    write(&root.join("bin/ptxas"), "another");
    assert_ne!(fingerprint(), before);
}

#[test]
fn cuobjdump_finds_its_own_nvdisasm() {
    let machine = TestMachine::new();
    let root = machine.install("cuda", "12.4.131");
    write(&root.join("bin/cuobjdump"), "#!/bin/sh\nnvdisasm");
    write(&root.join("bin/nvdisasm"), "#!/bin/sh\necho own");
    let toolkit = machine
        .offline_store(&[])
        .toolkit_at(Some(&root), &[])
        .unwrap();
    assert_eq!(
        process::stdout(&mut toolkit.command("cuobjdump")).unwrap(),
        "own\n"
    );
}

#[test]
fn conda_environments_are_read_from_their_list() {
    let machine = TestMachine::new();
    write(
        &machine.root.join(".conda/environments.txt"),
        "/envs/a\n\n# note\n/envs/b\n",
    );
    assert_eq!(
        discover::conda_environments(&machine.root),
        [Path::new("/envs/a"), Path::new("/envs/b")]
    );
}
