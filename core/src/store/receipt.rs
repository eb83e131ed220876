//! What makes a stock change or an import safe to repeat.

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::db::Session;
use super::sql::{NOW, Script, Text, columns, unreadable};
use crate::{ChangeId, Note, Result, ShopId};

const COLUMNS: &str = "shop_id, id, fingerprint, result, at_us";
const RESULT_BYTES: usize = 255;

/// A row of `inventory_changes`: proof that a change was applied.
pub(crate) struct Receipt<'a> {
    shop: ShopId,
    id: &'a ChangeId,
    fingerprint: String,
    /// As SQL.
    note: String,
}

pub(crate) enum Earlier<T> {
    None,
    Same(T),
    Different,
}

impl<'a> Receipt<'a> {
    /// The note is part of the request, and is kept for the history.
    pub(crate) fn new(
        shop: ShopId,
        id: &'a ChangeId,
        request: impl IntoIterator<Item: Serialize>,
        note: &Note,
    ) -> Result<Self> {
        let mut hash = Sha256::new();
        for part in request {
            serde_json::to_writer(&mut hash, &part).map_err(unreadable)?;
        }
        if *note == Note::default() {
            return Ok(Self { shop, id, fingerprint: format!("{:x}", hash.finalize()), note: "NULL".into() });
        }
        let note = serde_json::to_string(note).map_err(unreadable)?;
        Ok(Self {
            shop,
            id,
            fingerprint: format!("{:x}", hash.chain_update(&note).finalize()),
            note: Text(&note).to_string(),
        })
    }

    pub(crate) fn insert(&self, session: &Session<'_>, result: &impl Serialize) -> Result<Script> {
        let result = serde_json::to_string(result).map_err(unreadable)?;
        let row =
            format!("({},{},x'{}',{},{NOW},{})", self.shop, Text(self.id), self.fingerprint, Text(&result), self.note);
        Ok(Script::insert(&session.tables().changes, &format!("{COLUMNS}, note"), [row], ""))
    }

    pub(crate) async fn find<T: DeserializeOwned>(&self, session: &mut Session<'_>) -> Result<Earlier<T>> {
        let (table, shop, id) = (&session.tables().changes, self.shop, Text(self.id));
        let lock = if session.is_callers() { "LOCK IN SHARE MODE" } else { "" };
        let sql = format!(
            "SELECT fingerprint = x'{}', result FROM {table} WHERE shop_id = {shop} AND id = {id} {lock}",
            self.fingerprint
        );
        Ok(match session.query_on_primary(sql).await?.0.pop().map(columns::<(bool, Vec<u8>)>).transpose()? {
            None => Earlier::None,
            Some((true, result)) => Earlier::Same(serde_json::from_slice(&result).map_err(unreadable)?),
            Some((false, _)) => Earlier::Different,
        })
    }

    /// The rows that an import skipped, each with its on-hand stock, are too long for one result and go in further rows.
    /// Their ids start with a byte that UTF-8 never has.
    fn appendix_prefix(&self) -> String {
        format!("fe{:x}", Sha256::digest(self.id.as_str()))
    }

    pub(crate) fn insert_appendix(&self, session: &Session<'_>, rows: &[(usize, i64)]) -> Result<Script> {
        let (result, prefix) = (serde_json::to_vec(rows).map_err(unreadable)?, self.appendix_prefix());
        let rows = result.chunks(RESULT_BYTES).enumerate().map(|(number, part)| {
            let part = String::from_utf8_lossy(part);
            format!("({},x'{prefix}{number:08x}',x'{}',{},{NOW})", self.shop, self.fingerprint, Text(&part))
        });
        Ok(Script::insert(&session.tables().changes, COLUMNS, rows, ""))
    }

    pub(crate) async fn find_appendix(&self, session: &mut Session<'_>) -> Result<Vec<(usize, i64)>> {
        let (table, shop, prefix) = (&session.tables().changes, self.shop, self.appendix_prefix());
        let sql = format!(
            "SELECT result FROM {table} WHERE shop_id = {shop} AND id BETWEEN x'{prefix}' AND x'{prefix}ffffffff' ORDER BY id"
        );
        let parts = session.query(sql).await?.into_iter().map(columns).collect::<Result<Vec<Vec<u8>>>>()?;
        serde_json::from_slice(&parts.concat()).map_err(unreadable)
    }
}
