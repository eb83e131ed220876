use std::fmt;

use holdup_workload::shop::Books;
use serde::Serialize;

use crate::commands::audit;
use crate::holds::Holds;
use crate::output::Table;
use crate::text::printable;

#[derive(Serialize)]
pub(super) struct Report {
    pub(super) seconds: f64,
    #[serde(flatten)]
    pub(super) holds: Holds,
    #[serde(flatten)]
    pub(super) books: Books,
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seconds, holds, books } = self;
        writeln!(formatter, "Hold time by tag, over {seconds:.1} s:\n\n{holds}\n")?;
        if let Some(worst) = holds.tags.first() {
            writeln!(
                formatter,
                "{} has {:.0}% of all connection time, {:.1} connections on average. Its statements take {:.1} ms \
                 a hold;\nfor {:.0}% of the time the server is waiting for it.\n",
                printable(&worst.conn_tag),
                holds.percent_of_all(worst),
                worst.connections,
                worst.busy_ms_per_hold,
                worst.percent_idle(),
            )?;
        }

        let mut table = Table::new(&["item", ">stock", ">paid orders", ">on hand"]);
        for sales in &books.sales {
            table.row(&[&sales.item, &sales.stock, &sales.ordered, &sales.on_hand]);
        }
        let verdict = if books.balance() { "the books balance" } else { "THE BOOKS DO NOT BALANCE" };
        write!(
            formatter,
            "Oversell audit:\n\n{table}\n\n{} oversold: {verdict}. The tables are {}.",
            books.oversold,
            audit::describe(&books.audit),
        )
    }
}
