//! The session settings that move the boundaries of strings and names.

use mysql_common::collations::{Collation, CollationId};

use crate::Status;

/// How a session's SQL is cut into tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Dialect {
    no_backslash_escapes: bool,
    ansi_quotes: bool,
    double_byte: Option<DoubleByte>,
    is_mariadb: bool,
    is_oracle: bool,
}

/// Character sets in which the second byte of a character can be a backslash or a backtick.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum DoubleByte {
    Chinese,
    ShiftJis,
}

impl Dialect {
    /// For a session with these values of `character_set_client` and `sql_mode`.
    pub fn new(character_set: &str, sql_mode: &str) -> Self {
        let has_mode = |mode| sql_mode.split(',').any(|present| present == mode);
        let double_byte = match character_set {
            "big5" | "gbk" | "gb18030" => Some(DoubleByte::Chinese),
            "sjis" | "cp932" => Some(DoubleByte::ShiftJis),
            _ => None,
        };
        Self {
            no_backslash_escapes: has_mode("NO_BACKSLASH_ESCAPES"),
            ansi_quotes: has_mode("ANSI_QUOTES"),
            double_byte,
            is_mariadb: false,
            is_oracle: has_mode("ORACLE"),
        }
    }

    /// For a session of which only the collation at login is known.
    pub fn of_collation(id: u16) -> Self {
        Self::new(Collation::from(CollationId::from(id)).charset(), "")
    }

    /// The same on a server that is MariaDB, or is not. Only MariaDB runs what is in `/*M! */`.
    pub fn on_mariadb(self, is_mariadb: bool) -> Self {
        Self { is_mariadb, ..self }
    }

    /// Whether the server is MariaDB.
    pub fn is_mariadb(self) -> bool {
        self.is_mariadb
    }

    /// Adds what the server's status flags say about `sql_mode`.
    pub(crate) fn with_status(self, status: Status) -> Self {
        Self {
            no_backslash_escapes: status.contains(Status::SERVER_STATUS_NO_BACKSLASH_ESCAPES),
            ansi_quotes: status.contains(Status::SERVER_STATUS_ANSI_QUOTES),
            ..self
        }
    }

    pub(super) fn is_oracle(self) -> bool {
        self.is_oracle
    }

    pub(super) fn quotes_a_name(self, quote: u8) -> bool {
        quote == b'`' || (quote == b'"' && self.ansi_quotes)
    }

    pub(super) fn escapes_within(self, quote: u8) -> bool {
        !self.no_backslash_escapes && !self.quotes_a_name(quote)
    }

    pub(super) fn has_double_bytes(self) -> bool {
        self.double_byte.is_some()
    }

    pub(super) fn starts_double_byte(self, byte: u8) -> bool {
        match self.double_byte {
            Some(DoubleByte::Chinese) => matches!(byte, 0x81..=0xFE),
            Some(DoubleByte::ShiftJis) => matches!(byte, 0x81..=0x9F | 0xE0..=0xFC),
            None => false,
        }
    }
}
