use holdup_core::Migrated;
use serde_json::json;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;
use crate::pods;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print the SQL that is still to be run, for review or for the mysql shell, and change nothing
    #[arg(long)]
    print: bool,
}

/// It goes through the rollout's pods, since they know of the shadow's tables even where no Redis is given.
pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    context.with_rollouts(async |all| {
        if args.print {
            let scripts = pods::in_each(all, async |pod| pod.migration_sql().await).await?;
            let titled = all.iter().zip(scripts).map(|(pod, script)| match all.len() {
                1 => script,
                _ => format!("-- pod {}\n{script}", pod.name()),
            });
            let sql: String = titled.collect();
            return context
                .output
                .ok(json!({ "sql": sql }), if sql.is_empty() { "-- nothing to do" } else { sql.trim_end() });
        }
        let migrated = pods::in_each(all, async |pod| pod.migrate().await).await?;
        let lines = all.iter().zip(&migrated).map(|(pod, &Migrated { from, to })| {
            let label = pods::label(all.len(), pod);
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
