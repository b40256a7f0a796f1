use std::fs;

use super::fixtures::{World, target_file, write};
use super::{assert_fails_with, version};
use crate::Origin;
use crate::cache::children;
use crate::channel::PLATFORM;

#[test]
fn a_fetched_toolkit_is_whole_and_needs_the_channel_only_once() {
    let mut world = World::new();
    world.publish("part", "1.0", &[], &[("bin/ptxas", "part")]);
    world.publish_nvcc("12.4.131", &["part"]);

    let toolkit = world.store(false, &[]).toolkit(version("12.4")).unwrap();
    assert_eq!((toolkit.version, toolkit.origin), (version("12.4.131"), Origin::Fetched));
    for file in ["bin/ptxas", "include/cuda_runtime.h", "lib64/libcudart.so"] {
        assert!(toolkit.root.join(file).is_file(), "{file}");
    }
    let profile = fs::read_to_string(toolkit.root.join("bin/nvcc.profile")).unwrap();
    assert_eq!(profile, toolkit.root.to_str().unwrap());

    world.remove_channel();
    assert_eq!(world.store(false, &[]).toolkit(version("12.4")).unwrap(), toolkit);
    assert_eq!(world.store(true, &[]).installed(), [toolkit]);
}

#[test]
fn incomplete_patches_are_neither_offered_nor_fetched() {
    let mut world = World::new();
    world.publish_nvcc("12.4.99", &[]);
    world.publish_nvcc("12.4.131", &["absent"]);
    world.publish_nvcc("13.3.33", &["absent"]);
    let store = world.store(false, &[]);
    assert_eq!(store.fetchable().unwrap().compilers, [version("12.4.99")]);
    assert_eq!(store.toolkit(version("12.4")).unwrap().version, version("12.4.99"));
    assert_fails_with(store.toolkit(version("12.4.131")), "(it has: 12.4.99); choose one of those");
    assert_fails_with(store.toolkit(version("10.2")), r#"[custom."10.2-runtime"] compiler = "12.4" runtime"#);
}

#[test]
fn missing_disassemblers_come_from_the_next_release() {
    let mut world = World::new();
    world.publish_nvcc("12.0.76", &[]);
    for release in ["11.8.86", "12.1.111", "12.4.127"] {
        world.publish("cuda-cuobjdump", release, &["absent"], &[("bin/cuobjdump", release)]);
    }
    let toolkit = world.store(false, &[]).toolkit(version("12.0")).unwrap();
    assert_eq!(fs::read_to_string(toolkit.tool("cuobjdump")).unwrap(), "12.1.111");
}

#[test]
fn a_damaged_package_is_refused_and_leaves_nothing() {
    let mut world = World::new();
    let archive = world.publish_nvcc("12.4.131", &[]);
    let good = fs::read(&archive).unwrap();
    let store = world.store(false, &[]);

    fs::write(&archive, &good[..good.len() / 2]).unwrap();
    assert_fails_with(store.toolkit(version("12.4")), "checksum");
    fs::remove_file(&archive).unwrap();
    assert_fails_with(store.toolkit(version("12.4")), "cannot fetch cuda-nvcc-impl-12.4.131");
    assert!(children(&store.cache.shelf("toolkits")).iter().all(|path| !path.is_dir()));

    fs::write(&archive, good).unwrap();
    assert!(store.toolkit(version("12.4")).is_ok());
}

#[test]
fn fetches_at_once_share_one_result() {
    let mut world = World::new();
    world.publish_nvcc("12.4.131", &[]);
    let fetch = || world.store(false, &[]).toolkit(version("12.4")).unwrap();
    let toolkits =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(fetch)).map(|t| t.join().unwrap()));
    assert!(toolkits.iter().all(|toolkit| *toolkit == toolkits[0]));
}

#[test]
fn what_an_interrupted_fetch_left_is_not_used() {
    let mut world = World::new();
    world.publish_nvcc("12.4.131", &[]);
    let store = world.store(false, &[]);
    let leftover = store.cache.shelf("toolkits").join(".12.4.131.partial");
    write(&leftover.join("entry/bin/nvcc"), "cut short");

    assert_eq!(store.installed(), []);
    assert_eq!(store.toolkit(version("12.4")).unwrap().version, version("12.4.131"));
    assert!(!leftover.exists());
}

#[test]
fn offline_and_an_unreadable_channel_each_say_what_to_do() {
    let mut world = World::new();
    world.publish_nvcc("12.4.131", &[]);
    assert_fails_with(world.store(true, &[]).toolkit(version("12.4")), "without --offline");
    assert_fails_with(world.store(true, &[]).runtime(version("12.4")), "without --offline");
    world.remove_channel();
    assert_fails_with(world.store(false, &[]).toolkit(version("12.4")), "CUDA_COMPARE_CHANNEL");
}

#[test]
fn only_libcudart_is_kept_of_a_runtime_package() {
    let mut world = World::new();
    let old = [("lib/libcublas.so.11", "large"), ("lib/libcudart.so.11.8.89", "old")];
    world.publish("cudatoolkit", "11.8.0", &[], &old);
    world.publish("cudatoolkit", "9.2.148", &[], &old);
    world.publish(
        &format!("cuda-cudart_{PLATFORM}"),
        "12.4.127",
        &[],
        &[("lib/libcudart.so.12.4.127", "new")],
    );
    let store = world.store(false, &[]);
    assert_eq!(store.fetchable().unwrap().runtimes, [version("11.8.0"), version("12.4.127")]);

    for (release, soname, text) in [("11.8", "libcudart.so.11.0", "old"), ("12.4", "libcudart.so.12", "new")]
    {
        let runtime = store.runtime(version(release)).unwrap();
        assert_eq!(runtime.soname, soname);
        assert_eq!(
            children(&runtime.link_dir),
            [runtime.link_dir.join("libcudart.so"), runtime.library.clone()]
        );
        assert_eq!(fs::read_to_string(runtime.link_dir.join("libcudart.so")).unwrap(), text);
        assert_eq!(world.store(true, &[]).runtime(version(release)).unwrap(), runtime);
    }
    assert_fails_with(store.runtime(version("11.4")), "(it has: 11.8, 12.4)");
}

#[test]
fn a_library_is_the_toolkits_own_or_fetched_for_its_release() {
    let mut world = World::new();
    for release in ["12.9", "13.0"] {
        world.publish("cuda-version", release, &[], &[]);
    }
    let files = [(&*target_file("include/cupti.h"), ""), (&*target_file("lib/libcupti.so"), "")];
    world.publish("cuda-cupti-dev", "12.9.79", &["cuda-version 12.9.*"], &files);
    let (older, newer) = (world.install("a", "12.9.86"), world.install("b", "13.0.88"));
    let store = world.store(false, &[]);
    let library = |root, name| store.library(&store.toolkit_at(Some(root), &[]).unwrap(), name);

    let fetched = library(&older, "cupti").unwrap();
    assert!(fetched.include_dirs[0].starts_with(store.cache_dir()));
    assert!(fetched.library_dirs[0].join("libcupti.so").is_file());
    assert_fails_with(library(&newer, "cupti"), "no cuda-cupti-dev for 13.0 (it has it for: 12.9)");
    assert_fails_with(library(&newer, "blas"), "choose from cublas");

    write(&newer.join("extras/CUPTI/include/cupti.h"), "");
    write(&newer.join("extras/CUPTI/lib64/libcupti.so"), "");
    assert_eq!(library(&newer, "cupti").unwrap().library_dirs, [newer.join("extras/CUPTI/lib64")]);
}
