//! The two XML documents that a client can send.

use quick_xml::Reader;
use quick_xml::events::Event;

use crate::conditions::only_in_directory_buckets;
use crate::route::check_version;
use crate::{Algorithm, Checksum, Code, MAX_PARTS, S3Error, WriteConditions};

/// Room for 10,000 parts with checksums, or 1,000 long keys.
pub const MAX_DOCUMENT_BYTES: usize = 4 << 20;
const MAX_DELETES: usize = 1000;
/// The most children that a `Part` or an `Object` may have.
const MAX_FIELDS: usize = 16;

/// One part in a CompleteMultipartUpload.
#[derive(Debug, PartialEq, Eq)]
pub struct ChosenPart {
    pub number: u32,
    /// Without quotes.
    pub etag: String,
    pub checksum: Option<Checksum>,
}

/// The parts to join: at least one, in ascending order.
pub fn chosen_parts(body: &[u8]) -> Result<Vec<ChosenPart>, S3Error> {
    let mut parts: Vec<ChosenPart> = Vec::new();
    for_each_child(body, "CompleteMultipartUpload", |child| {
        if child.name != "Part" || parts.len() == MAX_PARTS as usize {
            return Err(malformed());
        }
        let number = child.field("PartNumber").ok_or_else(malformed)?;
        let number = number.trim().parse().map_err(|_| malformed())?;
        if parts.last().is_some_and(|last| last.number >= number) {
            return Err(
                Code::InvalidPartOrder.because("The list of parts was not in ascending order.")
            );
        }
        let etag = child.field("ETag").ok_or_else(malformed)?;
        parts.push(ChosenPart {
            number,
            etag: etag.trim().trim_matches('"').to_owned(),
            checksum: checksum_of(&child)?,
        });
        Ok(())
    })?;
    if parts.is_empty() {
        Err(malformed())
    } else {
        Ok(parts)
    }
}

/// The first checksum among a part's fields, such as `ChecksumCRC32`. Empty fields do not count.
fn checksum_of(part: &Child) -> Result<Option<Checksum>, S3Error> {
    for (name, value) in &part.fields {
        if let Some(algorithm) = name.strip_prefix("Checksum")
            && !value.is_empty()
        {
            let algorithm = Algorithm::named(algorithm)?;
            return Ok(Some(Checksum::parse(algorithm, value.trim())?));
        }
    }
    Ok(None)
}

/// The body of a DeleteObjects request.
#[derive(Debug, Default)]
pub struct Deletes {
    /// Whether the answer is to list only the errors.
    pub quiet: bool,
    /// Each key with its conditions, or with an error if its version or a condition is refused.
    pub keys: Vec<(String, Result<WriteConditions, S3Error>)>,
}

/// Parses the body of a DeleteObjects request, which names from 1 to 1,000 keys.
pub fn deletes(body: &[u8]) -> Result<Deletes, S3Error> {
    let mut deletes = Deletes::default();
    for_each_child(body, "Delete", |child| {
        match child.name.as_str() {
            "Quiet" => deletes.quiet = child.text.trim().eq_ignore_ascii_case("true"),
            "Object" if deletes.keys.len() < MAX_DELETES => {
                let key = child.field("Key").ok_or_else(malformed)?;
                deletes.keys.push((key.to_owned(), conditions_of(&child)));
            }
            _ => return Err(malformed()),
        }
        Ok(())
    })?;
    if deletes.keys.is_empty() {
        Err(malformed())
    } else {
        Ok(deletes)
    }
}

fn conditions_of(object: &Child) -> Result<WriteConditions, S3Error> {
    check_version(object.field("VersionId").filter(|id| !id.is_empty()))?;
    for condition in ["Size", "LastModifiedTime"] {
        if object
            .field(condition)
            .is_some_and(|value| !value.is_empty())
        {
            return Err(only_in_directory_buckets(condition));
        }
    }
    Ok(WriteConditions {
        if_match: object.field("ETag").map(str::to_owned),
        if_absent: false,
    })
}

/// An element directly under the root, with its own text and that of its children.
#[derive(Default)]
struct Child {
    name: String,
    text: String,
    fields: Vec<(String, String)>,
}

impl Child {
    fn field(&self, name: &str) -> Option<&str> {
        self.fields
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, value)| value.as_str())
    }
}

/// Calls `visit` with each child of the `root` element. A document may be three levels deep at
/// most. A DOCTYPE is refused, so no entity is ever defined.
fn for_each_child(
    body: &[u8],
    root: &str,
    mut visit: impl FnMut(Child) -> Result<(), S3Error>,
) -> Result<(), S3Error> {
    let mut reader = Reader::from_str(std::str::from_utf8(body).map_err(|_| malformed())?);
    reader.config_mut().expand_empty_elements = true;
    // The number of open elements: 1 in the root, 2 in a child, and 3 in a child's field.
    let mut depth = 0;
    let mut is_root_closed = false;
    let mut child = Child::default();
    loop {
        let text = match reader.read_event().map_err(|_| malformed())? {
            Event::Start(start) => {
                let name = start.local_name().into_inner().to_owned();
                match depth {
                    0 if name == root && !is_root_closed => {}
                    1 => child.name = name,
                    2 if child.fields.len() < MAX_FIELDS => {
                        child.fields.push((name, String::new()))
                    }
                    _ => return Err(malformed()),
                }
                depth += 1;
                continue;
            }
            Event::End(_) => {
                depth -= 1;
                is_root_closed = depth == 0;
                if depth == 1 {
                    visit(std::mem::take(&mut child))?;
                }
                continue;
            }
            Event::Text(text) => text.into_inner().into_owned(),
            Event::CData(text) => text.into_inner().into_owned(),
            Event::GeneralRef(name) => quick_xml::escape::unescape(&format!("&{};", &*name))
                .map_err(|_| malformed())?
                .into_owned(),
            Event::Decl(_) | Event::Comment(_) | Event::PI(_) => continue,
            Event::Eof if is_root_closed => return Ok(()),
            Event::Eof | Event::DocType(_) | Event::Empty(_) => return Err(malformed()),
        };
        match (depth, child.fields.last_mut()) {
            (3, Some((_, value))) => value.push_str(&text),
            (2, _) => child.text.push_str(&text),
            _ => {}
        }
    }
}

fn malformed() -> S3Error {
    Code::MalformedXML
        .because("The XML you provided was not well-formed or did not fit S3's schema.")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn complete(parts: &str) -> Result<Vec<ChosenPart>, Code> {
        let body = format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>");
        chosen_parts(body.as_bytes()).map_err(|e| e.code)
    }

    #[test]
    fn reads_every_spelling_of_a_quote() {
        for quote in ["\"", "&quot;", "&#34;", "&#x22;", ""] {
            let parts = complete(&format!(
                "\n<Part><ETag>{quote}e{quote}</ETag><PartNumber>2</PartNumber></Part>"
            ));
            assert_eq!(
                parts,
                Ok(vec![ChosenPart {
                    number: 2,
                    etag: "e".into(),
                    checksum: None
                }])
            );
        }
    }

    #[test]
    fn parts_have_to_ascend() {
        let part = "<Part><ETag>e</ETag><PartNumber>1</PartNumber></Part>";
        assert_eq!(complete(&part.repeat(2)), Err(Code::InvalidPartOrder));
        assert_eq!(complete(""), Err(Code::MalformedXML));
    }

    #[test]
    fn a_key_keeps_its_spaces_and_entities() {
        let body = r#"<?xml version="1.0"?>
            <Delete xmlns="x">
                <Object><Key> a &amp; <![CDATA[<b>]]>&#10;</Key></Object>
                <Quiet>true</Quiet>
            </Delete>"#;
        let deletes = deletes(body.as_bytes()).unwrap();
        assert!(deletes.quiet);
        assert_eq!(
            deletes.keys.iter().map(|(key, _)| key).collect::<Vec<_>>(),
            [" a & <b>\n"]
        );
    }

    #[test]
    fn refuses_what_could_grow_or_mislead() {
        let object = "<Object><Key>k</Key></Object>";
        for body in [
            format!("<!DOCTYPE d [<!ENTITY a 'b'>]><Delete>{object}</Delete>"),
            format!("<Delete>{}</Delete>", object.repeat(MAX_DELETES + 1)),
            format!("<Delete>{object}</Delete><Delete>{object}</Delete>"),
            format!("<Delete>{object}"),
            "<Delete><Object><Key>&a;</Key></Object></Delete>".into(),
            "<Delete><Object><Key><a>k</a></Key></Object></Delete>".into(),
            "</Delete>".into(),
        ] {
            assert_eq!(
                deletes(body.as_bytes()).unwrap_err().code,
                Code::MalformedXML,
                "{body:.80}"
            );
        }
    }
}
