//! The data files and deletion vectors that a Delta snapshot's scan would read.

use std::sync::LazyLock;

use delta_kernel::actions::deletion_vector::{DeletionVectorDescriptor, DeletionVectorStorageType};
use delta_kernel::engine_data::{FilteredRowVisitor, GetData, RowIndexIterator, TypedGetData};
use delta_kernel::expressions::ColumnName;
use delta_kernel::scan::StatsOptions;
use delta_kernel::schema::DataType;
use delta_kernel::{DeltaResult, SnapshotRef};
use s3diode_types::Result;
use url::Url;

use super::engine::LogEngine;
use super::paths::{name_of_path, name_of_url};
use crate::files::Files;
use crate::roots::Roots;

pub fn keep(
    snapshot: SnapshotRef,
    engine: &LogEngine,
    roots: &Roots,
    files: &dyn Files,
) -> Result<()> {
    let version = snapshot.version();
    let explain = |cause| engine.explain(version, &cause);
    let table_root = snapshot.table_root().clone();
    let builder = snapshot.scan_builder().with_stats(StatsOptions::none());
    let scan = builder.without_row_transforms().build().map_err(explain)?;
    for batch in scan.scan_metadata(engine).map_err(explain)? {
        let batch = batch.map_err(explain)?;
        let mut live = LiveFiles {
            table_root: &table_root,
            paths: Vec::new(),
            vectors: Vec::new(),
        };
        live.visit_rows_of(&batch.scan_files).map_err(explain)?;
        for path in &live.paths {
            files.keep(&name_of_path(path, roots)?)?;
        }
        for url in &live.vectors {
            files.keep(&name_of_url(url, roots)?)?;
        }
    }
    Ok(())
}

/// Collects one batch of a scan. The kernel's own visitor does not tell where a deletion vector is.
struct LiveFiles<'a> {
    table_root: &'a Url,
    paths: Vec<String>,
    /// The files of deletion vectors. A vector that is stored in the log itself has no file.
    vectors: Vec<Url>,
}

impl FilteredRowVisitor for LiveFiles<'_> {
    fn selected_column_names_and_types(&self) -> (&'static [ColumnName], &'static [DataType]) {
        static NAMES: LazyLock<[ColumnName; 3]> = LazyLock::new(|| {
            [
                ColumnName::new(["path"]),
                ColumnName::new(["deletionVector", "storageType"]),
                ColumnName::new(["deletionVector", "pathOrInlineDv"]),
            ]
        });
        static TYPES: [DataType; 3] = [DataType::STRING, DataType::STRING, DataType::STRING];
        (&*NAMES, &TYPES)
    }

    fn visit_filtered<'a>(
        &mut self,
        getters: &[&'a dyn GetData<'a>],
        rows: RowIndexIterator<'_>,
    ) -> DeltaResult<()> {
        let [paths, storage_types, vectors] = getters else {
            return Err(delta_kernel::Error::internal_error(
                "a scan with other columns",
            ));
        };
        for row in rows {
            let path: Option<String> = paths.get_opt(row, "path")?;
            let Some(path) = path else {
                continue;
            };
            self.paths.push(path);

            let storage_type: Option<String> = storage_types.get_opt(row, "storageType")?;
            let Some(storage_type) = storage_type else {
                continue;
            };
            let storage_type: DeletionVectorStorageType = storage_type.parse()?;
            let vector: String = vectors.get(row, "pathOrInlineDv")?;
            // The offset, size and cardinality of a vector do not affect which file holds it.
            let descriptor = DeletionVectorDescriptor::try_new(storage_type, vector, None, 0, 0)?;
            self.vectors
                .extend(descriptor.absolute_path(self.table_root)?);
        }
        Ok(())
    }
}
