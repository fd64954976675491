//! Stand-in.
use super::Cache;
use s3diode_types::Result;
#[derive(Debug)]
pub struct ReservedFile(std::fs::File);
impl ReservedFile {
    pub fn file(&self) -> &std::fs::File {
        &self.0
    }
}
impl Cache {
    pub fn reserve_file(
        &self,
        _: u64,
        _: super::KeptFreezes<'_>,
        _: super::flock::OnWait<'_>,
    ) -> Result<ReservedFile> {
        Ok(ReservedFile(self.begin_freeze()?.scratch()?))
    }
}
