//! Nothing private leaves the machine unless the matrix names it.

use super::{link, script_repository};
use crate::support::*;

/// The files of the bundle, apart from the executable, that hold this text.
fn files_with(lab: &Lab, text: &str) -> String {
    Ran::of(&mut lab.command("grep", &format!("-rl --exclude=cuda-compare {text} bundle"))).out
}

#[test]
fn a_bundle_has_no_private_file_but_those_that_are_named_and_a_run_here_sees_them_all() {
    for is_repository in [true, false] {
        let lab = script_repository("run = 'python train.py weights.bin'\ndata = ['sets']");
        lab.write(
            "repo/train.py",
            "import os\nos.system('gpu ' + open('prod.env').read().split()[0])\nopen('home/key')",
        );
        lab.write("repo/.gitignore", "id_rsa\n*.env\nservice-account.json\n*.bin\n");
        for name in [
            "id_rsa",
            "prod.env",
            "config/service-account.json",
            "python/id_rsa",
            "sets/.netrc",
            "../outside/key",
        ] {
            lab.write(&format!("repo/{name}"), "k:1:9000 PRIVATE");
        }
        lab.write("repo/weights.bin", "NAMED");
        lab.write("repo/sets/a.bin", "NAMED");
        link(&lab, "repo/home", "../outside");
        if is_repository {
            std::fs::remove_file(lab.path("repo/sets/.netrc")).unwrap();
            lab.commit("repo", "Start");
            lab.write("excludes", "*.pem");
            lab.git("-C repo config core.excludesFile ../excludes");
            lab.write("repo/keys/id.pem", "PRIVATE");
        }
        lab.write("repo/.token", "PRIVATE");

        let built = lab.run("build repo --offline -o bundle").exits(0).says("The bundle carries");
        built
            .says("outside the project: sets/a.bin, weights.bin")
            .says("config/service-account.json, home, id_rsa");
        assert_eq!(
            (files_with(&lab, "PRIVATE"), files_with(&lab, "NAMED").lines().count()),
            (String::new(), 2)
        );
        lab.run("run repo --offline --budget 1ms").exits(0).says("train/k");
    }
}

#[test]
fn a_url_in_a_command_or_a_variable_is_masked_everywhere() {
    let lab = script_repository(
        "run = 'python -c pass; echo https://me:HUNTER2@example.org; gpu k:1:9000; exit $CODE'",
    );
    let env = "[env]\nold = { CODE = '0', STORE = 's3://b/a?signature=HUNTER2' }\nnew = { CODE = '1' }";
    lab.write("repo/matrix.toml", &format!("{}\n{env}", lab.read("repo/matrix.toml")));
    lab.run("build repo --offline -o bundle").exits(0);
    assert_eq!(files_with(&lab, "HUNTER2"), "");
    for format in ["text", "markdown", "html", "json", "junit"] {
        let ran = lab.run(&format!("run repo --offline --all --budget 1ms --format {format} -o result.json"));
        assert!(ran.out.contains("example.org") || format == "junit", "{}", ran.out);
        assert!(
            !format!("{}{}{}", ran.out, ran.err, lab.read("result.json")).contains("HUNTER2"),
            "{format}"
        );
    }
}

mod real_wheels {
    use std::net::TcpListener;
    use std::process::Stdio;

    use super::*;
    use crate::what_ran::environments::real_wheels::{lab, wheel};

    struct Server(std::process::Child);

    impl Drop for Server {
        fn drop(&mut self) {
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }

    #[test]
    fn an_indexs_secret_is_in_no_bundle_result_or_report() {
        let Some(lab) = lab("") else { return };
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        for folder in ["simple/speed", "t/HUNTER2/simple/speed", "flat"] {
            wheel(&lab, &format!("served/{folder}"), "speed", 1);
        }
        let mut server =
            lab.command("python3", &format!("-m http.server {port} --bind 127.0.0.1 --directory served"));
        let _server = Server(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        wait_until("the index is up", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());

        let with_token = format!("http://127.0.0.1:{port}/t/HUNTER2/simple");
        for source in [
            format!("--index-url http://me:HUNTER2@127.0.0.1:{port}/simple"),
            format!("--no-index --find-links http://127.0.0.1:{port}/flat/?token=HUNTER2"),
            format!("--index-url {with_token}"),
        ] {
            let words = format!("{:?}", source.split(' ').collect::<Vec<_>>()).replace(['[', ']'], "");
            let axis = format!(
                "good = {{ install = ['speed', {words}] }}\nin-file = {{ install = ['-r', 'all.txt'] }}"
            );
            let failing = format!(
                "bad = {{ install = ['speed==9', {}] }}",
                words.replace(&port.to_string(), &format!("{port}/absent"))
            );
            lab.write("repo/all.txt", &format!("{}\nspeed", source.replace(" --", "\n--")));
            let program = "[[programs]]\nname = 'train'\nrun = 'python train.py'";
            lab.write("repo/matrix.toml", &format!("[python]\n{axis}\n{failing}\n{program}"));

            let built = lab.run("build repo -o bundle").exits(4).says("bad: uv:").says("copy of all.txt has");
            assert_eq!(files_with(&lab, "HUNTER2"), "");
            let ran =
                lab.run("run repo --budget 1ms --format markdown -o result.json").exits(0).says("train/k");
            assert!(![built.err, ran.out, ran.err, lab.read("result.json")].concat().contains("HUNTER2"));
        }

        lab.run("cache clear python").exits(0);
        lab.run("measure bundle --budget 1ms").exits(4).says("without its token");
        lab.with("UV_EXTRA_INDEX_URL", with_token)
            .run("measure bundle --budget 1ms")
            .exits(0)
            .says("train/k");
    }
}
