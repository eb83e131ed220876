//! Whole OK packets, with the server's report of what changed in the session.

use crate::fields::{Fields, put_string};
use crate::{Capabilities, Completion, ProtocolError, Status};

/// An OK packet, or the one that ends a result set under `DEPRECATE_EOF`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OkPacket<'a> {
    /// The fixed fields.
    pub completion: Completion,
    /// Such as `Rows matched: 1  Changed: 1  Warnings: 0`.
    pub info: &'a [u8],
    /// The session's changes, encoded. Read them with [`OkPacket::changes`].
    pub report: &'a [u8],
}

/// One entry of a report.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change<'a> {
    /// A system variable was assigned.
    Variable {
        /// In lower case.
        name: &'a [u8],
        /// As `SHOW VARIABLES` prints it.
        value: &'a [u8],
    },
    /// The default schema. It is empty if the schema was dropped.
    Schema(&'a [u8]),
    /// Something changed: a variable of either kind, the schema, a temporary table or a statement prepared in SQL.
    Something,
    /// The SQL that would start a transaction like the open or the next one. It is empty if there is nothing to say.
    Characteristics(&'a [u8]),
    /// Eight letters: the first is `_` outside a transaction, and the last is `L` while tables are locked.
    Transaction(&'a [u8]),
    /// A transaction's GTID, or an entry of an unknown kind.
    Other,
}

impl<'a> OkPacket<'a> {
    /// Reads the whole of one.
    pub fn parse(payload: &'a [u8]) -> Result<Self, ProtocolError> {
        let (completion, mut tail) = Completion::parse_ok(payload)?;
        let mut optional = || if tail.0.is_empty() { Ok(&[][..]) } else { tail.string() };
        Ok(Self { completion, info: optional()?, report: optional()? })
    }

    /// Each change, beside its encoded form. Reports can be filtered and joined in that form.
    pub fn changes(&self) -> impl Iterator<Item = Result<(Change<'a>, &'a [u8]), ProtocolError>> + use<'a> {
        let mut rest = Fields(self.report);
        std::iter::from_fn(move || {
            let before = Some(rest.0).filter(|before| !before.is_empty())?;
            let change = read_change(&mut rest).inspect_err(|_| rest = Fields(&[]));
            Some(change.map(|change| (change, &before[..before.len() - rest.0.len()])))
        })
    }

    /// Appends the payload, in the form that a client with `capabilities` expects of an OK or of the end of rows.
    pub fn write(&self, out: &mut Vec<u8>, ends_rows: bool, capabilities: Capabilities) {
        let is_classic_eof = ends_rows && !capabilities.contains(Capabilities::CLIENT_DEPRECATE_EOF);
        let reports =
            !is_classic_eof && !self.report.is_empty() && capabilities.contains(Capabilities::CLIENT_SESSION_TRACK);
        let mut completion = self.completion;
        completion.status.set(Status::SERVER_SESSION_STATE_CHANGED, reports);
        if ends_rows {
            completion.write_rows_end(out, capabilities)
        } else {
            completion.write_ok(out)
        }
        if reports || !(is_classic_eof || self.info.is_empty()) {
            put_string(out, self.info);
        }
        if reports {
            put_string(out, self.report);
        }
    }
}

/// The report of a session that has just been given this default schema.
pub fn schema_report(schema: &[u8]) -> Vec<u8> {
    let (mut data, mut report) = (Vec::new(), vec![1]);
    put_string(&mut data, schema);
    put_string(&mut report, &data);
    report
}

fn read_change<'a>(report: &mut Fields<'a>) -> Result<Change<'a>, ProtocolError> {
    let (kind, mut data) = (report.u8()?, Fields(report.string()?));
    Ok(match kind {
        0 => Change::Variable { name: data.string()?, value: data.string()? },
        1 => Change::Schema(data.string()?),
        2 => Change::Something,
        4 => Change::Characteristics(data.string()?),
        5 => Change::Transaction(data.string()?),
        _ => Change::Other,
    })
}
