//! Fuzzes the importers of other tools' files and of CSV, and the judging of what they accept.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let path = cuda_compare_fuzz::file("input", text.as_bytes());
    let is_from_another_tool = import::parse(text, &path).is_ok();
    let is_json = text.starts_with('{');
    if is_from_another_tool || is_json {
        return;
    }
    if let Ok(record) = import::read_result(&path) {
        let _ = judge::judge(&[record], judge::USUAL_NOISE);
    }
});
