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
    if let Ok(key) = str::from_utf8(body)
        && !key.is_empty()
        && !key.contains(char::is_control)
    {
        let escaped = key
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        let document = format!("<Delete><Object><Key>{escaped}</Key></Object></Delete>");
        let deletes = xml::deletes(document.as_bytes()).unwrap();
        let (read_key, _) = &deletes.keys[0];
        assert_eq!(read_key, key);
    }
});
