use holdup_core::Migrated;
use serde_json::json;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;
use crate::pods;

pub(super) fn run(context: &Context) -> Result<Status, Failure> {
    context.with_pods(async |pods| {
        let migrated = pods::in_each(pods, async |pod| pod.migrate().await).await?;
        let lines = pods.all().iter().zip(&migrated).map(|(pod, &Migrated { from, to })| {
            let label = pods::label(pods.all().len(), &**pod);
            if from == to {
                format!("{label}already at schema version {to}")
            } else {
                format!("{label}migrated from schema version {from} to {to}")
            }
        });
        let (from, to) = (migrated.iter().map(|pod| pod.from).min(), migrated.iter().map(|pod| pod.to).min());
        context.output.ok(json!({ "from": from, "to": to }), lines.collect::<Vec<_>>().join("\n"))
    })
}
