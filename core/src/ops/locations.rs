//! Keeps an omitted or misspelt location from becoming a further one, in which the same units would be sold again.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::model::keys::{ItemKey, LocationKey, StockKey};
use crate::store::{Script, Session, locations};
use crate::{Error, Import, Invalid, Item, Location, Result, ShopId, SimilarLocations};

/// How many of an item's locations a message names.
const MOST_NAMED: usize = 5;

/// A count's place in its request, with its item and location.
type Place<'a> = (usize, &'a Item, &'a Location);

/// The locations of one request, which have passed the checks.
pub(super) struct LocationCheck<'a> {
    shop: ShopId,
    import: Option<&'a Import>,
    similar: SimilarLocations,
    /// Those that are new to the shop, in the order given.
    new: Vec<NewLocation>,
    /// Whether the shop has a location that does not sell. It is read only if one is new.
    has_closed: bool,
}

struct NewLocation {
    location: Location,
    /// The first count that names it.
    index: usize,
}

impl<'a> LocationCheck<'a> {
    /// `new_row` is the ledger row that the change would create. A change to any other needs no check.
    pub(super) async fn of_change(
        session: &mut Session<'_>,
        shop: ShopId,
        new_row: Option<&StockKey>,
        similar: SimilarLocations,
    ) -> Result<Self> {
        let places = Vec::from_iter(new_row.map(|key| (0, &key.item, &key.location)));
        Self { shop, import: None, similar, new: Vec::new(), has_closed: false }.run(session, &places).await
    }

    /// For a location that is named without an item.
    pub(super) async fn of_name(
        session: &mut Session<'_>,
        key: &LocationKey,
        similar: SimilarLocations,
    ) -> Result<Self> {
        let mut check = Self { shop: key.shop, import: None, similar, new: Vec::new(), has_closed: false };
        check.check_spelling(session, [(key.location.clone(), 0)].into()).await.map(|()| check)
    }

    pub(super) async fn of_import(
        session: &mut Session<'_>,
        shop: ShopId,
        import: &'a Import,
        similar: SimilarLocations,
    ) -> Result<Self> {
        let places: Vec<_> =
            import.counts.iter().map(|(index, count)| (*index, &count.item, &count.location)).collect();
        Self { shop, import: Some(import), similar, new: Vec::new(), has_closed: false }.run(session, &places).await
    }

    async fn run(mut self, session: &mut Session<'_>, places: &[Place<'_>]) -> Result<Self> {
        self.check_omitted(session, places).await?;
        let mut first_counts = BTreeMap::new();
        for &(index, _, location) in places {
            let first = first_counts.entry(location.clone()).or_insert(index);
            *first = index.min(*first);
        }
        self.check_spelling(session, first_counts).await?;
        Ok(self)
    }

    pub(super) fn new_locations(&self) -> Vec<Location> {
        self.new.iter().map(|entry| entry.location.clone()).collect()
    }

    /// A new location sells. Goods that were meant for one that does not, and misspelt, would go on sale.
    pub(super) fn refuse_new_beside_closed(&self) -> Result<()> {
        let Some(NewLocation { location, index }) = self.guarded().next().filter(|_| self.has_closed) else {
            return Ok(());
        };
        let cause =
            format!("the shop has no location {location:?}, and a new one would sell; make it with `location set`");
        Err(self.refusal(*index, &cause))
    }

    /// A location that is added meanwhile needs no lock: it could as well have been added just afterwards.
    async fn check_omitted(&self, session: &mut Session<'_>, places: &[Place<'_>]) -> Result<()> {
        const ITEMS_PER_READ: usize = 1_500;
        let mut omitted: Vec<_> = places.iter().filter(|(_, _, location)| location.is_omitted()).collect();
        omitted.sort_unstable_by_key(|(index, ..)| index);
        for places in omitted.chunks(ITEMS_PER_READ) {
            let items = places.iter().map(|(_, item, _)| ItemKey::new(self.shop, item)).collect();
            let kept = locations::of_items(session, items).await?;
            for &&(index, item, location) in places {
                let mut others = BTreeSet::from_iter(kept.get(item).into_iter().flatten());
                if others.contains(location) {
                    continue;
                }
                others.extend(self.imported_locations(item).filter(|other| *other != location));
                if !others.is_empty() {
                    let named: Vec<_> = others.iter().take(MOST_NAMED).map(|other| format!("{other:?}")).collect();
                    let more = if others.len() > MOST_NAMED { " and more" } else { "" };
                    let cause = format!("no location is given, and {item:?} is kept in {}{more}", named.join(", "));
                    return Err(self.refusal(index, &format!("{cause}; name the location")));
                }
            }
        }
        Ok(())
    }

    fn imported_locations(&self, item: &Item) -> impl Iterator<Item = &Location> {
        let counts = self.import.map_or(&[][..], |import| &import.counts);
        let from_item = &counts[counts.partition_point(|(_, count)| count.item < *item)..];
        from_item.iter().take_while(move |(_, count)| count.item == *item).map(|(_, count)| &count.location)
    }

    /// `first_counts` has each location with the first count that names it.
    async fn check_spelling(
        &mut self,
        session: &mut Session<'_>,
        mut first_counts: BTreeMap<Location, usize>,
    ) -> Result<()> {
        let keys = first_counts.keys().map(|location| LocationKey::new(self.shop, location)).collect();
        for location in locations::registered(session, keys).await? {
            first_counts.remove(&location);
        }
        if first_counts.is_empty() {
            return Ok(());
        }

        // Some may have been added since the first look.
        let known = locations::of_shop(session, self.shop).await?;
        self.has_closed = known.iter().any(|settings| !settings.shipping.sells);
        for settings in &known {
            first_counts.remove(&settings.location);
        }
        self.new = first_counts.into_iter().map(|(location, index)| NewLocation { location, index }).collect();
        self.new.sort_unstable_by_key(|entry| entry.index);
        let mut spellings: HashMap<_, _> =
            known.iter().map(|settings| (settings.location.folded(), (&settings.location, None))).collect();
        for entry in self.guarded() {
            if let Some((other, index)) =
                spellings.insert(entry.location.folded(), (&entry.location, Some(entry.index)))
            {
                return Err(self.misspelt(entry, other, index));
            }
        }
        Ok(())
    }

    /// Runs a request's last writes, and registers its locations.
    ///
    /// That comes last so that its locks are short. It fails if a rival has created a similar location since the check.
    pub(super) async fn write_and_register(&self, session: &mut Session<'_>, writes: Script) -> Result<()> {
        if self.new.is_empty() {
            return session.write(writes).await;
        }
        session.set_savepoint().await?;
        let result = async {
            session.write(writes).await?;
            let new = self.new.iter().map(|entry| entry.location.clone()).collect();
            let first_spellings = locations::register(session, self.shop, new).await?;
            for entry in self.guarded() {
                if let Some(first) =
                    first_spellings.get(&entry.location.folded()).filter(|first| **first != entry.location)
                {
                    return Err(self.misspelt(entry, first, None));
                }
            }
            Ok(())
        }
        .await;
        session.undo_on_error(result).await
    }

    /// The locations that must not look like another.
    fn guarded(&self) -> impl Iterator<Item = &NewLocation> {
        self.new.iter().filter(|_| self.similar == SimilarLocations::Refuse)
    }

    /// `other_index` is the count that names `other`, unless the shop has it.
    fn misspelt(&self, entry: &NewLocation, other: &Location, other_index: Option<usize>) -> Error {
        let source = self
            .import
            .zip(other_index)
            .map_or_else(|| "the shop".to_owned(), |(import, index)| import.row_name(index));
        let cause = format!("the location {:?} is {other:?} in {source}", entry.location);
        let remedy = "spell them alike, or allow both with --similar-locations (over HTTP, similar_locations)";
        self.refusal(entry.index, &format!("{cause}; {remedy}"))
    }

    fn refusal(&self, index: usize, message: &str) -> Error {
        let row = self.import.map_or_else(String::new, |import| format!("{}: ", import.row_name(index)));
        Invalid(format!("{row}{message}")).into()
    }
}
