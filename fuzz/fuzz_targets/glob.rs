//! What a glob says about itself agrees with what it matches.
#![no_main]

use keyweir::glob::Glob;

libfuzzer_sys::fuzz_target!(|data: (&str, &str, &[u8])| {
    let (glob, other, text) = (Glob::new(data.0), Glob::new(data.1), data.2);
    if glob.matches(text) {
        assert!(text.starts_with(glob.prefix()) && text.ends_with(&glob.suffix()));
        assert!(!other.covers(&glob) || other.matches(text));
    }
    if !data.0.contains(['*', '?', '[', '\\']) {
        assert_eq!(glob.matches(text), data.0.as_bytes() == text);
    }
});
