use holdup_core::Audit;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;
use crate::text::printable;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Rebuild what can be derived from the ledger and the reservations, then audit again
    #[arg(long)]
    repair: bool,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let audit = context.with_shop(async |shop| if args.repair { shop.repair().await } else { shop.audit().await })?;
    context.output.verdict(audit.is_consistent(), &audit, describe(&audit))
}

pub(super) fn describe(audit: &Audit) -> String {
    let verdict = if audit.is_consistent() { "consistent" } else { "inconsistent" };
    let mut lines =
        vec![format!("{verdict}: checked {} stock rows and {} reservations", audit.stock_rows, audit.reservations)];
    for (label, problems) in [("repaired", &audit.repaired), ("problem", &audit.problems)] {
        lines.extend(problems.iter().map(|problem| format!("{label}: {}", printable(&problem.to_string()))));
    }
    lines.join("\n")
}
