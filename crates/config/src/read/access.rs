//! The keys that say how the host reaches a bucket.

use s3diode_types::{Access, Location, Result, is_account_id};

use super::table::{Item, Table};

/// One key whose value is a string of a certain form.
pub struct Setting {
    pub key: &'static str,
    pub example: &'static str,
    pub is_valid: fn(&str) -> bool,
}

const EXPECTED_OWNER: Setting = Setting {
    key: "expected_owner",
    example: "111122223333",
    is_valid: is_account_id,
};
const KMS_KEY: Setting = Setting {
    key: "kms_key",
    example: "alias/results",
    is_valid: is_word,
};

impl Setting {
    pub fn read(&self, table: &Table<'_>, location: &Location) -> Result<Option<String>> {
        let Some(item) = bucket_key(table, self.key, location)? else {
            return Ok(None);
        };
        if let Ok(text) = item.string()
            && (self.is_valid)(text)
            && !text.contains(char::is_control)
        {
            return Ok(Some(text.to_owned()));
        }
        let help = format!("write it like {} = \"{}\"", self.key, self.example);
        Err(item.error("is not valid", help))
    }
}

/// Gets a key that only a place in a bucket can have.
pub fn bucket_key<'a>(
    table: &Table<'a>,
    key: &str,
    location: &Location,
) -> Result<Option<Item<'a>>> {
    let Some(item) = table.get(key) else {
        return Ok(None);
    };
    if let Location::Folder(_) = location {
        return Err(item.error("has no meaning for a local folder", "leave it out"));
    }
    Ok(Some(item))
}

/// Reads the keys that both a file and a request may have. None of them chooses a server, credentials
/// or who pays.
pub fn read_shared(
    table: &Table<'_>,
    location: &Location,
    is_region: fn(&str) -> bool,
) -> Result<Access> {
    let region_setting = Setting {
        key: "region",
        example: "eu-west-1",
        is_valid: is_region,
    };
    let region = region_setting.read(table, location)?;
    Ok(Access {
        profile: None,
        endpoint: None,
        no_sign_request: false,
        requester_pays: false,
        addressing_style: None,
        region: region.map(|region| region.to_ascii_lowercase()),
        expected_owner: EXPECTED_OWNER.read(table, location)?,
        kms_key: KMS_KEY.read(table, location)?,
    })
}

/// Whether the text is printable ASCII without a space, and not empty.
pub fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}
