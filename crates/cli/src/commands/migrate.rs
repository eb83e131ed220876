use serde_json::json;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;
use crate::runtime;

pub(super) fn run(context: &Context) -> Result<Status, Failure> {
    let database = context.database()?;
    let migrated = runtime::one_thread(async { Ok(holdup_core::migrate(&database).await?) })?;
    let (from, to) = (migrated.from, migrated.to);
    let text = if from == to {
        format!("already at schema version {to}")
    } else {
        format!("migrated from schema version {from} to {to}")
    };
    context.output.ok(json!({ "from": from, "to": to }), text)
}
