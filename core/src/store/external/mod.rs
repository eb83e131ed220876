//! The rollout's tables, and the reads by which it copies the others.

mod claims;
pub(crate) mod control;
pub(crate) mod decisions;
pub(crate) mod read;

pub(super) use claims::unfiled_claims;
pub(crate) use claims::{
    SharedClaims, UNFILED_PER_PAGE, claims_and_epoch, insert_unfiled, mark_filed, share, shops_with_unfiled_claims,
    unfiled_in_shops,
};
