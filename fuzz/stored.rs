//! Fuzzes the readers of results and bundles of any schema, through their migrations.
#![no_main]

use model::stored::Stored;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let path = "input".as_ref();
    if let Ok(record) = model::result::Record::parse(text, path) {
        let _ = judge::judge(&[record], judge::USUAL_NOISE);
    } else {
        let _ = model::bundle::Manifest::parse(text, path);
    }
});
