//! `holdup location …`

use clap::Subcommand;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use holdup_core::{Location, LocationChange, LocationOutcome, LocationSettings, Shipping};
use serde_json::json;

use super::changes::{ID_CONFLICT, IdArg, SimilarArg, failed_change, reply};
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{Status, Table};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Set a location's priority, or whether it sells. A new name creates the location
    Set(SetArgs),
    /// Print the shop's locations, in the order in which they ship
    List,
}

#[derive(clap::Args)]
pub(crate) struct SetArgs {
    /// The location
    name: Location,
    /// A lower number ships first. Locations with `none` ship last, by name
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = priority)]
    priority: Option<Priority>,
    /// Whether its stock is for sale. `no` stops new reserves, and breaks no hold
    #[arg(long, value_parser = PossibleValuesParser::new(["yes", "no"]).map(|word| word == "yes"))]
    sells: Option<bool>,
    #[command(flatten)]
    similar: SimilarArg,
    #[command(flatten)]
    id: IdArg,
}

#[derive(Clone, Copy)]
struct Priority(Option<i32>);

fn priority(text: &str) -> Result<Priority, &'static str> {
    let number = (text != "none").then(|| text.parse());
    number.transpose().map(Priority).map_err(|_| "it is a whole number of up to nine digits, or `none`")
}

impl Command {
    pub(super) fn run(self, context: &Context) -> Result<Status, Failure> {
        match self {
            Self::Set(args) => set(args, context),
            Self::List => {
                let locations = context.with_shop(async |shop| shop.locations().await)?;
                context.output.ok(json!({ "locations": locations }), table(&locations))
            }
        }
    }
}

fn set(args: SetArgs, context: &Context) -> Result<Status, Failure> {
    let SetArgs { name: location, priority, sells, similar, id } = args;
    let change = LocationChange { id: id.or_random(), location, priority: priority.map(|priority| priority.0), sells };
    let outcome = context.with_shop(async |shop| {
        shop.set_location(&change, similar.get()).await.map_err(|error| failed_change(error, &change.id))
    })?;
    let text = match outcome {
        LocationOutcome::Changed { shipping } => {
            table(&[LocationSettings { location: change.location, shipping }]).to_string()
        }
        LocationOutcome::Conflict => ID_CONFLICT.to_owned(),
    };
    reply(context, &change.id, outcome.is_refusal(), outcome, text)
}

fn table(locations: &[LocationSettings]) -> Table {
    let mut table = Table::new(&["location", ">priority", "sells"]);
    for LocationSettings { location, shipping: Shipping { priority, sells } } in locations {
        let priority = priority.map_or_else(|| "none".to_owned(), |priority| priority.to_string());
        table.row(&[location, &priority, &if *sells { "yes" } else { "no" }]);
    }
    table
}
