//! Stock sheets for holdup: CSV import and export.
