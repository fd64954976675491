//! The input is the body of a DeleteObjects or a CompleteMultipartUpload.

#![no_main]

use s3diode_wire::{MAX_PARTS, xml};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    if let Ok(parts) = xml::chosen_parts(body) {
        assert!(!parts.is_empty() && parts.len() <= MAX_PARTS as usize);
        assert!(parts.is_sorted_by(|a, b| a.number < b.number));
    }
    if let Ok(deletes) = xml::deletes(body) {
        // No entity can make a document say more than it holds.
        assert!(deletes.keys.len() <= 1000);
        assert!(deletes.keys.iter().map(|(key, _)| key.len()).sum::<usize>() <= body.len());
    }

    // Any key that is written properly is read as it was.
    if let Some(key) = str::from_utf8(body)
        .ok()
        .filter(|key| !key.is_empty() && !key.contains(char::is_control))
    {
        let escaped = key
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        let deletes = xml::deletes(
            format!("<Delete><Object><Key>{escaped}</Key></Object></Delete>").as_bytes(),
        );
        assert_eq!(deletes.unwrap().keys[0].0, key);
    }
});
