//! Why a query gets an error.

use std::fmt::Display;

use opensrv_mysql::ErrorKind;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Syntax(String),
    #[error("there is no table {0:.64}: the tables are conn_tags, findings and holds")]
    UnknownTable(String),
    #[error("there is no column {0:.64}: DESCRIBE lists a table's columns")]
    UnknownColumn(String),
    #[error(
        "the statistics port does not support {0:.100}. It answers SHOW TABLES, DESCRIBE, and SELECT from one table with \
         WHERE, ORDER BY and LIMIT"
    )]
    Unsupported(String),
    #[error("a query may have at most {0} {1}")]
    TooLarge(usize, &'static str),
}

impl Refusal {
    pub(crate) fn unsupported(what: impl Display) -> Self {
        Self::Unsupported(what.to_string())
    }

    pub(crate) fn kind(&self) -> ErrorKind {
        match self {
            Self::Syntax(_) => ErrorKind::ER_PARSE_ERROR,
            Self::UnknownTable(_) => ErrorKind::ER_NO_SUCH_TABLE,
            Self::UnknownColumn(_) => ErrorKind::ER_BAD_FIELD_ERROR,
            Self::Unsupported(_) | Self::TooLarge(..) => ErrorKind::ER_NOT_SUPPORTED_YET,
        }
    }
}
