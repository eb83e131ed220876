use std::sync::Arc;

use holdup_core::{Audit, Pod, ShopId};
use serde::Serialize;

use crate::context::Context;
use crate::failure::Failure;
use crate::output::Status;
use crate::pods;
use crate::text::printable;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Rebuild what can be derived from the ledger and the reservations, then audit again
    #[arg(long)]
    repair: bool,
}

#[derive(Serialize, Default)]
struct Reply {
    #[serde(flatten)]
    all: Audit,
    shops: usize,
    inconsistent_shops: Vec<ShopId>,
    /// Why some pods were not audited.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub(super) fn run(args: Args, context: &Context) -> Result<Status, Failure> {
    let audit = async |pod: &dyn Pod, shop| {
        let shop = pod.inventory().shop(shop);
        if args.repair { shop.repair().await } else { shop.audit().await }
    };
    let (audits, failure) = match context.named_shop() {
        Some(shop) => context.with_pods(async |pods| {
            let pod = pods.pod_of(shop)?;
            pod.connect().await?;
            Ok((vec![(shop, audit(pod, shop).await?)], None))
        })?,
        None => context.with_pods(async |pods| {
            let by_pod = pods::try_each(pods.all().iter().map(Arc::as_ref), async |pod| -> holdup_core::PodResult<_> {
                pod.connect().await?;
                let mut audits = Vec::new();
                for shop in pod.shops().await? {
                    audits.push((shop, audit(pod, shop).await?));
                }
                Ok(audits)
            });
            let (by_pod, failure) = by_pod.await;
            Ok((by_pod.concat(), failure))
        })?,
    };

    let (mut reply, mut lines) = (Reply { shops: audits.len(), ..Reply::default() }, Vec::new());
    for (shop, audit) in audits {
        if reply.shops > 1 && !(audit.is_consistent() && audit.repaired.is_empty()) {
            lines.push(format!("shop {shop} is {}", describe(&audit)));
        }
        reply.inconsistent_shops.extend((!audit.is_consistent()).then_some(shop));
        reply.all.stock_rows += audit.stock_rows;
        reply.all.reservations += audit.reservations;
        reply.all.problems.extend(audit.problems);
        reply.all.repaired.extend(audit.repaired);
    }
    lines.push(match reply.shops {
        0 | 1 => describe(&reply.all),
        shops => format!("{} in {shops} shops", summary(&reply.all)),
    });
    match failure {
        // A pod that is down must not hide what is wrong in the others.
        Some(failure) if reply.all.is_consistent() => Err(failure),
        failure => {
            lines.extend(failure.as_ref().map(|failure| format!("not audited: {failure}")));
            reply.error = failure.map(|failure| failure.to_string());
            context.output.verdict(reply.all.is_consistent(), &reply, lines.join("\n"))
        }
    }
}

fn summary(audit: &Audit) -> String {
    let verdict = if audit.is_consistent() { "consistent" } else { "inconsistent" };
    format!("{verdict}: checked {} stock rows and {} reservations", audit.stock_rows, audit.reservations)
}

pub(super) fn describe(audit: &Audit) -> String {
    let mut lines = vec![summary(audit)];
    for (label, problems) in [("repaired", &audit.repaired), ("problem", &audit.problems)] {
        lines.extend(problems.iter().map(|problem| format!("{label}: {}", printable(&problem.to_string()))));
    }
    lines.join("\n")
}
