//! Which files make up one snapshot of a Delta or Iceberg table.
